"""Read or download the data source, and pack it into arrays."""

from heldout.stages import run_stage

if __name__ == "__main__":
    run_stage("download")
