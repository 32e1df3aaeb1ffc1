"""Run the study that is named on the command line."""

import sys

from heldout.stages import run_stage

if __name__ == "__main__":
    run_stage("study", sys.argv[1])
