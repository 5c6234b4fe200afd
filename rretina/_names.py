"""How the names of classes, scenes and tiles are written and compared."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rretina._errors import UserError
from rretina._messages import did_you_mean, some_of

_TILE_NAME = re.compile(r"(.+)__(\d{1,9}(?:\.\d*)?|\.\d+)__(\d{1,9})___(\d{1,9})(?i:\.(?:png|jpe?g|tiff?|bmp))?", re.S)
_MIN_TILE_SIZE = 32  # A whole number from here up is a tile size: hardly anyone enlarges a scene that much.


class TileName(NamedTuple):
    """The parts of `scene__factor__left___top`. The devkit puts the scale second, mmrotate and Ultralytics the size."""

    scene: str
    factor: float
    left: int
    top: int
    factor_is_size: bool


def scene_name(name: str) -> str:
    """One form for a name with accents, which macOS stores decomposed and other systems composed."""
    return unicodedata.normalize("NFC", name)


def class_key(name: str) -> str:
    """The form by which class names are compared: blind to case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\u2010-\u2015\0-\x1f\x7f-\x9f]+", "", unicodedata.normalize("NFKC", name)).casefold()


def match_classes(names: str | Iterable[str], class_names: Sequence[str], source: str) -> list[str]:
    """Each of `names`, which may be "a,b", as `class_names` spell it. `source` is the flag or setting that gave it."""
    names = [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else list(names)
    spellings = {class_key(name): name for name in class_names}
    for name in names:
        if class_key(name) not in spellings:
            raise UserError(
                f"{source} names {name!r}, which is not a class.{did_you_mean(name, class_names)} "
                f"The classes: {some_of(class_names, 100)}."
            )
    return [spellings[class_key(name)] for name in names]


def tile_name(scene: str, scale: float, left: int, top: int) -> str:
    """The DOTA devkit's name for a tile."""
    return f"{scene}__{str(float(scale)).removesuffix('.0')}__{left}___{top}"


def parse_tile_name(name: str) -> TileName | None:
    """None for a name that is not a tile's."""
    parts = _TILE_NAME.fullmatch(name)
    if not parts or not float(parts[2]):
        return None
    scene, factor, left, top = parts.groups()
    return TileName(scene, float(factor), int(left), int(top), factor.isdigit() and int(factor) >= _MIN_TILE_SIZE)
