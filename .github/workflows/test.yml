name: test

on: push

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0  # the upgrade test runs the first release
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: make lint test test-slow

  # The suite kills processes with POSIX signals, so other systems run the portable tests and the
  # main job.
  portable:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: macos-latest, python: "3.14"}
          - {os: windows-latest, python: "3.14"}
          - {os: ubuntu-latest, python: "3.15"}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install -c constraints.txt -r requirements.txt
      - run: python -m pytest tests/metrics tests/studies tests/training/test_executor.py
      - run: dvc repro --force
