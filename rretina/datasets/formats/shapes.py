"""Turning the shapes of XML, JSON and vector files into boxes, and accounting for those that are none."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina._names import class_key
from rretina.datasets.formats.common import Context
from rretina.datasets.formats.values import to_flag, to_number
from rretina.datasets.scenes import locate
from rretina.datasets.text import is_number
from rretina.geometry import boxes_to_polygons
from rretina.structures import DIFFICULT, IGNORED

# The check boxes by which labelling tools hold an object's flag.
FLAG_NAMES = {DIFFICULT: "difficult", IGNORED: "ignore"}


class NoBoxError(Exception):
    """A sound shape that gives no box, such as a point. Its argument is the kind of shape."""


@contextmanager
def reading_shape(path: Path, location: int | str, context: Context, noun: str = "shape") -> Iterator[None]:
    """Report a shape's ValueError as a problem, and count its NoBoxError towards a warning."""
    try:
        yield
    except NoBoxError as kind:
        context.note(noun, f"left out, as no box can be made of the kind {str(kind)[:40]!r}", locate(path, location))
    except UserError:
        raise
    except ValueError as error:
        start = f"in the {noun} that starts here, " if isinstance(location, int) else ""
        context.problems.add(path, location, f"{start}{error}. Correct or remove the {noun}.")


def to_points(pairs: object) -> np.ndarray:
    """Points [K,2] from a list of [x, y]."""
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError("the points must be pairs of x and y")
    return flat_points([value for pair in pairs for value in pair])


def flat_points(values: Sequence[object]) -> np.ndarray:
    """Points [K,2] from x1, y1, x2, y2 and so on."""
    if len(values) % 2:
        raise ValueError("the polygon has an odd count of numbers")
    return np.array([to_number(value, "a coordinate") for value in values], np.float64).reshape(-1, 2)


def upright_box(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def ticked_flag(fields: Iterable[tuple[Any, Any]]) -> int:
    """The flag from a tool's attributes, as (name, value). Others than those in `FLAG_NAMES` are passed over."""
    flags = [0]
    for name, value in fields:
        if class_key(str(name)) == FLAG_NAMES[DIFFICULT]:
            flags.append(to_flag(value))
        elif class_key(str(name)) == FLAG_NAMES[IGNORED]:
            flags.append(IGNORED if to_flag(value) else 0)
    return max(flags)


def as_mapping(value: object) -> Mapping[str, Any]:
    """An optional JSON object."""
    return value if isinstance(value, dict) else {}


def rectangle(cx: float, cy: float, width: float, height: float, angle: float = 0.0) -> np.ndarray:
    """The corners [4,2] of a box from a label file, or a ValueError."""
    if width < 0 or height < 0:
        raise ValueError(f"the box has a negative side ({width:g} x {height:g})")
    return boxes_to_polygons([[cx, cy, width, height, angle]])[0]


def box_rotation(fields: Mapping[str, Any], attributes: Mapping[str, Any]) -> float:
    """The turn of an upright box about its centre, in radians. CVAT exports it as an attribute, in degrees."""
    if attributes.get("rotation") is not None:
        return math.radians(to_number(attributes["rotation"], "the rotation"))
    for key in ("rotation", "angle", "theta"):
        if is_number(text := str(fields.get(key)).strip()) and to_number(text, key):
            raise ValueError(f"the upright box has {key!r} {text}, whose unit and direction are unknown: give corners")
    return 0.0


def quadrilateral(points: np.ndarray) -> np.ndarray:
    """An outline [K,2] as four corners: its own when it has four, else those of its smallest enclosing rectangle."""
    if len(points) == 5 and (points[0] == points[-1]).all():
        points = points[:4]
    if len(points) == 4:
        return points
    if len(points) < 3:
        raise ValueError(f"a polygon needs 3 or more points, but this has {len(points)}")
    import shapely

    with np.errstate(all="ignore"):
        corners = shapely.get_coordinates(shapely.multipoints(points).minimum_rotated_rectangle)
    return np.resize(corners[:4], (4, 2))
