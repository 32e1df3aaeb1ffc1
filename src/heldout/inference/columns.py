"""The columns of a table of predictions."""

from heldout.data.dataset import Schema

OUT_OF_DISTRIBUTION = "out_of_distribution"


def list_prediction_columns(schema: Schema) -> dict[str, type]:
    """Return the type of each column that follows `path`, without the optional ones."""
    first, *others = schema.heads
    columns: dict[str, type] = {"prediction": str if first.classes else float}
    if first.classes:
        columns["confidence"] = float
    return columns | {f"prediction_{head.name}": str if head.classes else float for head in others}
