"""Collect every finding in one page, and write its figures as files."""

from heldout.stages import run_stage

if __name__ == "__main__":
    run_stage("report")
