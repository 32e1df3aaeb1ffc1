"""Read or download the data source, and pack it into arrays."""

from heldout.config.params import Params
from heldout.core import paths
from heldout.core.console import format_count, print_status
from heldout.data.ledger import write_ledger
from heldout.data.sources.loading import read_source


def main(params: Params) -> None:
    raw, ledger = read_source(params.data)
    raw.save(paths.RAW)
    write_ledger(paths.LEDGER, ledger)
    height, width, _ = raw.schema.shape
    print_status(f"Packed {format_count(len(raw), 'image')} of {width} x {height} pixels.")
    if skipped_count := sum(entry.status == "skipped" for entry in ledger):
        print_status(
            f"Skipped {format_count(skipped_count, 'file')}, {len(raw.skipped):,} of them meant "
            f"as examples; {paths.LEDGER} gives the reasons."
        )
