"""Reading `params.yaml` with the YAML 1.2 parser that DVC uses, so both see the same values."""

from pathlib import Path

from heldout.config.model import AugmentParams
from heldout.config.params import Params
from heldout.core import paths
from heldout.core.errors import UserError
from heldout.core.files import read_versioned, read_yaml


def load_params(path: Path = paths.PARAMS) -> Params:
    given = read_yaml(path)
    try:
        return Params.parse(given)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def load_policy() -> AugmentParams:
    """Return the augmentation policy that the augment stage wrote."""
    return AugmentParams.parse(read_versioned(paths.POLICY))
