"""Split the examples into training, validation and test sets that do not leak."""

from heldout.stages import run_stage

if __name__ == "__main__":
    run_stage("split")
