# Trains a pull request's code, and sets its validation figures beside the committed ones.
name: compare

on: pull_request

permissions:
  contents: read

concurrency:
  group: compare-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    # Never a runner of your own: a pull request may bring anyone's code.
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: make compare BASE=${{ github.event.pull_request.base.sha }}
      - run: cat reports/comparison.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        with:
          name: compare
          path: |
            reports/comparison.md
            mlflow.db
            mlruns/
