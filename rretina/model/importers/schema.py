"""Validating an original's config, and refusing a setting by name."""

import reprlib
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rretina._errors import UserError

Positive = Annotated[float, Field(gt=0)]
Positives = Annotated[Sequence[Positive], Field(min_length=1, max_length=32)]
Octaves = Annotated[int, Field(ge=1, le=32)]
Three = Annotated[Sequence[float], Field(min_length=3, max_length=3)]
Five = Annotated[Sequence[float], Field(min_length=5, max_length=5)]
Side = Annotated[int, Field(ge=32, le=16384)]


class StrictSettings(BaseModel):
    """A part of an original's config. Each field's type allows only the values that we reproduce."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class PartialSettings(StrictSettings):
    """The same for a part whose unlisted keys do not change what the network computes."""

    model_config = ConfigDict(extra="ignore")


def make_unsupported_error(key: str, value: Any, reason: str) -> UserError:
    return UserError(f"rretina does not reproduce {key} = {reprlib.repr(value)} ({reason})")


def read_settings[S: StrictSettings](kind: type[S], values: Any, key: str = "") -> S:
    """Validate `values`, which the config has under `key`."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(str(part) for part in (key, *problem["loc"]) if part != "")
        if problem["type"] == "missing" or (values is None and key):
            raise UserError(f"its config has no {name}") from None
        reason = "an unknown setting" if problem["type"] == "extra_forbidden" else problem["msg"]
        raise make_unsupported_error(
            name or "the config", problem["input"], reason.replace("Input should", "it should")
        ) from None
