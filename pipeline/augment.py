"""Write the augmentation policy, and a contact sheet of its effect on training rows."""

from heldout.stages import run_stage

if __name__ == "__main__":
    run_stage("augment")
