"""Reading a model's JSON description, which may come from anywhere, within limits."""

import json
from pathlib import Path
from typing import Any

from rretina._errors import UserError

_MAX_BYTES = 4_000_000
_MAX_DEPTH = 16


def read_json(path: Path) -> Any:
    """Raises `UserError` with a clause that can follow "Cannot load FILE:"."""
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path.name} is larger than the limit of {_MAX_BYTES:,} bytes")
    too_deep = UserError(f"{path.name} is nested deeper than the limit of {_MAX_DEPTH} levels")
    try:
        content = json.loads(path.read_bytes())
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise UserError(f"{path.name} is not valid JSON: {error}") from None
    level = [content]
    for _ in range(_MAX_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        level = [item for value in containers for item in (value.values() if isinstance(value, dict) else value)]
    if containers:
        raise too_deep
    return content
