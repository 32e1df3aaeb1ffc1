"""The refusal that lists the possible interpretations of a data set."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from heldout.core.errors import UserError
from heldout.data.sources.names import sort_naturally

_MAX_CHOICES = 20


class Choice(NamedTuple):
    options: Mapping[str, str | Sequence[str]]
    """The keys of `DataParams` that select this interpretation."""
    description: str

    def format_options(self) -> str:
        """Return `options` as command-line arguments."""
        return " ".join(
            f"--{'data' if key == 'path' else key.replace('_', '-')} {shlex.quote(value)}"
            for key, values in self.options.items()
            for value in ([values] if isinstance(values, str) else values)
        )


class AmbiguousLayoutError(UserError):
    """The evidence does not single out one interpretation."""

    def __init__(self, problem: str, choices: Sequence[Choice], is_plausible: bool = True) -> None:
        self.choices = choices
        self.has_plausible_choices = is_plausible
        lines = (f"\n  {c.format_options()}\n      {c.description}" for c in choices[:_MAX_CHOICES])
        request = "Add one of these options:" if len(choices) > 1 else "To continue, add:"
        super().__init__(f"{problem} {request}{''.join(lines)}")


def format_names(names: Iterable[str], limit: int = 5) -> str:
    """Return the first `limit` distinct names in natural order, and the number of the others."""
    ordered = sort_naturally(set(names) - {""})
    ordered = [name if len(name) <= 80 else f"{name[:77]}..." for name in ordered]
    rest = f" and {len(ordered) - limit:,} more" if len(ordered) > limit else ""
    return ", ".join(ordered[:limit]) + rest
