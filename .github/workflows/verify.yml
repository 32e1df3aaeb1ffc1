# Retrains the last commit and compares with its committed results. It never scores the test set.
#
# Set up first, where your images are:
#   1. Run `heldout verify --calibrate`, and commit reports/tolerance.json.
#   2. For your own images, run `dvc remote add --default NAME URL` and `dvc push`, and commit
#      .dvc/config. Add the remote's DVC plugin, such as dvc-s3, to requirements.txt.
#   3. Store the remote's credentials, as the content of .dvc/config.local, in the repository
#      secret DVC_CONFIG_LOCAL.
# The repository variable HELDOUT_RUNNER selects another runner, such as one with a GPU.
# GitHub disables the schedule of a public repository after 60 days without activity.
name: verify

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: verify
  cancel-in-progress: false

jobs:
  verify:
    runs-on: ${{ vars.HELDOUT_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 180
    strategy:
      fail-fast: false
      max-parallel: 1
      matrix:
        libraries: [pinned, newest]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        id: python
        with:
          python-version-file: .python-version
      - if: ${{ matrix.libraries == 'pinned' }}
        uses: actions/cache@v6
        with:
          path: .venv
          key: ${{ runner.os }}-${{ steps.python.outputs.python-version }}-${{ hashFiles('constraints.txt', 'requirements.txt', 'pyproject.toml', 'vendor/*.whl') }}
      - run: printf '%s\n' "$DVC_CONFIG_LOCAL" > .dvc/config.local
        env:
          DVC_CONFIG_LOCAL: ${{ secrets.DVC_CONFIG_LOCAL }}
      - run: make verify LIBRARIES=${{ matrix.libraries }}
      - if: ${{ !cancelled() && hashFiles('.heldout/verify.md') != '' }}
        run: cat .heldout/verify.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: verify-${{ matrix.libraries }}
          include-hidden-files: true
          path: .heldout/verify.md
