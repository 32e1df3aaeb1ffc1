"""Frozen, validated settings whose errors name the offending key."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from heldout.core.errors import UserError, suggest_name

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
MAX_SEED = 2**32 - 1


class _InvalidKeyError(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return {} if given is None else given
        for key, value in given.items():
            if key not in cls.model_fields:
                raise _InvalidKeyError(
                    key, f"unknown key; {suggest_name(str(key), cls.model_fields)}"
                )
            if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                raise _InvalidKeyError(
                    key, f"{str(value).lower()} is not a value that this key takes."
                )
        return given

    @classmethod
    def parse(cls, given: object, where: str = "") -> Self:
        """Validate plain values. `where` is their dotted key in `params.yaml`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise UserError(_format_validation_error(error.errors()[0], where)) from None

    def but(self, changes: Mapping[str, object]) -> Self:
        """Return a validated copy with new values at dotted keys, such as `{"model.width": 8}`."""
        fields = self.model_dump()
        for dotted, value in changes.items():
            *parents, key = dotted.split(".")
            section = fields
            for parent in parents:
                if not isinstance(section.get(parent), dict):
                    raise UserError(f"{dotted}: unknown section; {suggest_name(parent, section)}")
                section = section[parent]
            section[key] = value.model_dump() if isinstance(value, Settings) else deepcopy(value)
        return self.parse(fields)


def _format_validation_error(error: Mapping[str, Any], where: str) -> str:
    # Pydantic adds the names of a union's members to the path; keys are plain identifiers.
    path = [where, *(key for key in map(str, error["loc"]) if key.isidentifier() and key != "str")]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, _InvalidKeyError):
        path.append(str(cause.key))
    problem = str(cause) if cause else f"{error['msg'].lower()}, not {error['input']!r}."
    if error["type"] == "model_type":
        problem = f"expected keys with values, not {error['input']!r}."
    return ": ".join(filter(None, [".".join(filter(None, path)), problem]))


def param(default: Any, description: str, **limits: Any) -> Any:
    return Field(default=default, description=description, **limits)
