"""Fit one architecture to true labels and to random labels."""

from heldout.stages import run_stage

if __name__ == "__main__":
    run_stage("memorize")
