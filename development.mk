# Targets for work on heldout itself. Projects made by `heldout init` do not get this file.
.PHONY: test test-slow lint bench gpu constraints

test: $(VENV)
	$(BIN)/pytest -n 2 --dist loadgroup -m 'not slow'

test-slow: $(VENV)
	$(BIN)/pytest -n 2 --dist loadgroup -m slow

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry src pipeline

bench: $(VENV)
	$(BIN)/python -m pip install --quiet $(CONSTRAINTS_$(LIBRARIES)) -e '.[bench]'
	$(BIN)/python -m benchmarks

gpu: $(VENV)
	$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "No GPU here.")'
	$(BIN)/pytest tests/training/test_gpu.py
	$(BIN)/dvc repro --force
	$(MAKE) bench

# Pins what is installed now. CUDA's packages are left to torch, which pins them by platform.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton)' > constraints.txt
