"""Train with early stopping, and save the weights of the best epoch."""

from heldout.stages import run_stage

if __name__ == "__main__":
    run_stage("train")
