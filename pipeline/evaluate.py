"""Score the model on the test set, which no other stage reads."""

from heldout.stages import run_stage

if __name__ == "__main__":
    run_stage("evaluate")
