"""Reads the source that `data.source` names."""

from heldout.config.data import USER_SOURCES, DataParams
from heldout.data.ledger import LedgerEntry
from heldout.data.raw import Raw
from heldout.data.sources.builtin import read_builtin


def read_source(params: DataParams) -> tuple[Raw, list[LedgerEntry]]:
    """Return every usable example, and the ledger that accounts for every file."""
    params.check_keys_apply()
    if params.source not in USER_SOURCES:
        return read_builtin(params)
    # Built-in sources start faster without Pillow.
    from heldout.data.images.parallel_decode import pack_images
    from heldout.data.ingest import ingest
    from heldout.data.sources.labelled_files import list_files

    manifest, side = list_files(params), params.image_size
    paths = [f"{params.path}/{example.file}" for example in manifest.examples]
    return ingest(manifest, pack_images(paths, (side, side), params.bands), (side, side, 3), params)
