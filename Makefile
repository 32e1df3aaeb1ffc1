# Ray and ONNX Runtime have no build for 3.15 yet, so .python-version comes first.
PREFERRED := python$(shell cat .python-version)
PYTHON ?= $(shell $(PREFERRED) -c '' 2>/dev/null && echo $(PREFERRED) || echo python3)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# LIBRARIES=newest installs without the pinned versions.
LIBRARIES ?= pinned
# The commit that `make compare` compares with.
BASE ?= main

CONSTRAINTS_pinned := -c constraints.txt
CONSTRAINTS_newest := --upgrade --upgrade-strategy eager
VENV := .venv/.installed-$(LIBRARIES)

export PATH := $(CURDIR)/$(BIN):$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: repro ui verify compare install

repro: $(VENV)
	test -e .git || git init --quiet
	-$(BIN)/heldout sync
	$(BIN)/dvc repro

ui: $(VENV)
	$(BIN)/heldout ui

verify: $(VENV)
	$(BIN)/heldout verify

compare: $(VENV)
	$(BIN)/dvc repro train
	$(BIN)/dvc metrics diff $(BASE) --targets reports/train.json --all --md > reports/comparison.md
	cat reports/comparison.md

install: $(VENV)

$(VENV): requirements.txt constraints.txt $(wildcard pyproject.toml)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 or later is needed: make PYTHON=python3.14")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(CONSTRAINTS_$(LIBRARIES)) -r requirements.txt
	rm -f .venv/.installed-*
	touch $@

-include development.mk
