"""Refusing arguments for which a formula means nothing. NaN fails every check."""

import math

from heldout.core.errors import UserError

LARGEST_COUNT = 10**18


class OutOfRange(UserError, ValueError):
    """An argument outside a formula's domain. The message names the argument."""


def require(holds: object, name: str, expected: str, value: object) -> None:
    if not holds:
        raise OutOfRange(f"{name} must be {expected}, not {value}.")


def check_count(name: str, value: int, least: int = 1, most: int = LARGEST_COUNT) -> None:
    holds = least <= value <= most and value == int(value)
    top = "10^18" if most == LARGEST_COUNT else f"{most:,}"
    require(holds, name, f"a whole number from {least} to {top}", value)


def check_fraction(name: str, value: float) -> None:
    require(0 <= value <= 1, name, "from 0 to 1", value)


def check_probability(name: str, value: float) -> None:
    require(0 < value < 1, name, "above 0 and below 1", value)


def check_non_negative(name: str, value: float) -> None:
    require(0 <= value <= math.inf, name, "0 or more", value)
