"""Naming each training by the params that tell it from the project's other trainings."""

from collections import Counter
from collections.abc import Mapping

from heldout.tracking.journal import Entry

_MAX_PARAMS = 3


def name_runs(entries: Mapping[str, Entry]) -> dict[str, str]:
    """Return the MLflow name of each entry that is not nested under another."""
    roots = {key: entry for key, entry in entries.items() if not entry.record.parent}
    trainings = {
        key: e.record.params
        for key, e in roots.items()
        if e.record.tags.get("dvc.stage") == "train"
    }
    counts = Counter(item for params in trainings.values() for item in params.items())
    value_counts = Counter(name for name, _ in counts)
    names = {}
    for key, entry in roots.items():
        varying = [item for item in trainings.get(key, {}).items() if value_counts[item[0]] > 1]
        varying.sort(key=lambda item: counts[item])  # the rarest values identify a run best
        differences = [
            f"{name.removeprefix('train.')}={value}" for name, value in varying[:_MAX_PARAMS]
        ]
        experiment = entry.origin.get("dvc.experiment")
        names[key] = (" ".join(differences) or entry.record.name) + (
            f" ({experiment})" if experiment else ""
        )
    return names
