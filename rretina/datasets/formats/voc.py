"""VOC-style XML, as roLabelImg, SSDD, DIOR-R and DroneVehicle write it, and RSDD-SAR's variant of it."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from rretina._errors import UserError
from rretina.datasets.formats.common import Context, Format, Labels, Row, labels_from_rows
from rretina.datasets.formats.five_numbers import five_number_polygons
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.shapes import (
    NoBoxError,
    box_rotation,
    quadrilateral,
    reading_shape,
    rectangle,
    upright_box,
)
from rretina.datasets.formats.values import to_flag, to_name, to_number
from rretina.datasets.formats.xml_file import expect_root, is_empty, line_of, xml_root
from rretina.datasets.text import could_be_thousands, is_number

_NAMED_CORNERS = [f"{axis}_{end}" for end in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
_NUMBERED_CORNER = re.compile(r"[xy]([0-9]{1,6})")
_ROTATED_TAGS = (["cx", "cy", "w", "h", "angle"], ["mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"])


def _read(file: LabelFile, image: Path | None, context: Context, rsdd: bool = False) -> Labels:
    root = expect_root(file, "annotation", "VOC-style XML")
    if is_empty(root):
        return labels_from_rows(None)
    read_decimal_commas(file, root)
    rows = []
    for item in root.iter("object"):
        with reading_shape(file.path, line_of(item), context, "object"):
            name, polygon = to_name(item.findtext("name")), object_polygon(item, file.path, context, angle_of_h=rsdd)
            rows.append(Row(polygon, name, to_flag(item.findtext("difficult")), line_of(item)))
    title = "RSDD-SAR XML" if rsdd else "VOC XML"
    labels = labels_from_rows(title, rows, root.findtext("size/width"), root.findtext("size/height"))
    from_rolabelimg = any(kind.text in ("robndbox", "bndbox") for kind in root.iterfind("object/type"))
    return _turned_upright(labels, image) if from_rolabelimg and image else labels


def read_decimal_commas(file: LabelFile, root: Element) -> None:
    """`1,234` alone is ambiguous, but not in a file that also has a number such as `12,5`."""
    if b"," not in file.content:
        return
    texts = {element: (element.text or "").strip() for element in root.iter() if element.tag != "name"}
    # SSDD's outlines are <point1>x,y</point1>.
    numbers = {e: text for e, text in texts.items() if "," in text and is_number(text) and "point" not in e.tag}
    if not all(map(could_be_thousands, numbers.values())):
        for element, text in numbers.items():
            element.text = text.replace(",", ".")


def object_polygon(item: Element, path: Path, context: Context, angle_of_h: bool = False) -> np.ndarray:
    """Corners where the file has them, since they are what was drawn; else a rotated box; else an upright one."""
    fields = _fields(child for child in item if child.tag != "part")
    if any(tag in fields for tag in _NAMED_CORNERS):
        return np.reshape(_numbers(fields, _NAMED_CORNERS), (4, 2))
    if any(map(_NUMBERED_CORNER.fullmatch, fields)):
        parts = [part for polygon in item.iterfind("polygon") if "x1" in (part := _fields([polygon]))]
        outlines = [_outline(part, fewest=3) for part in parts] or [_outline(fields, fewest=4)]
        return quadrilateral(np.concatenate(outlines))
    if points := [_numbers(_fields([point]), "xy") for point in item.iterfind("polygon/*[x]")]:  # <pt><x>, <y></pt>
        return quadrilateral(np.array(points))
    for tags in _ROTATED_TAGS:
        if any(tag in fields for tag in tags[:4]):
            cx, cy, w, h, angle = _numbers(fields, tags)
            if angle_of_h:
                w, h = h, w
            if context.options.box_format and min(w, h) >= 0:
                return five_number_polygons(np.array([cx, cy, w, h, angle]), path, context)[0]
            if abs(angle) > 2 * math.pi + 0.01:
                raise ValueError(f"<{tags[4]}> must be in radians, but is {angle:g} (for degrees: --box-format xywhd)")
            return rectangle(cx, cy, w, h, angle)
    if "xmin" in fields:
        return _bndbox(item, fields)
    if "point" in fields and len(item.findall(".//point")) == 1:
        raise NoBoxError("point")
    raise ValueError("there are no corners, <robndbox> or <bndbox>")


def _fields(elements: Iterable[Element]) -> dict[str, str]:
    return {inner.tag: inner.text or "" for element in elements for inner in element.iter()}


def _numbers(fields: Mapping[str, str], tags: Iterable[str]) -> list[float]:
    return [to_number(fields.get(tag), f"<{tag}>") for tag in tags]


def _outline(fields: Mapping[str, str], fewest: int) -> np.ndarray:
    """The points [K,2] in <x1>, <y1> to <xK>, <yK>. Some data sets count from 0."""
    indices = [int(found[1]) for found in map(_NUMBERED_CORNER.fullmatch, fields) if found]
    first = min(*indices, 1)
    last = max(*indices, first + fewest - 1)
    return np.reshape(_numbers(fields, (f"{axis}{i}" for i in range(first, last + 1) for axis in "xy")), (-1, 2))


def _bndbox(item: Element, fields: Mapping[str, str]) -> np.ndarray:
    left, top, right, bottom = _numbers(fields, ["xmin", "ymin", "xmax", "ymax"])
    attributes = {
        (each.findtext("name") or "").strip(): each.findtext("value") for each in item.iterfind("*/attribute")
    }
    if angle := box_rotation(fields, attributes):
        return rectangle((left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top), angle)
    return upright_box(left, top, right, bottom)


def _turned_upright(labels: Labels, image: Path) -> Labels:
    """roLabelImg shows a photo as it is stored, so its boxes need the EXIF rotation that the photo gets."""
    from rretina.images.header import read_header

    try:
        header = read_header(image)
    except UserError:  # It is reported where its pixels are needed.
        return labels
    stated, size = labels.stated_size, (header.width, header.height)
    drawn_upright = header.orientation > 4 and stated == size != size[::-1]
    if header.orientation == 1 or drawn_upright:
        return labels
    if header.orientation > 4 and stated:
        stated = stated[1], stated[0]
    return labels._replace(polygons=header.to_upright(labels.polygons), stated_size=stated)


def _is_voc(file: LabelFile) -> bool:
    return xml_root(file).tag == "annotation"


def _is_rsdd(file: LabelFile) -> bool:
    return _is_voc(file) and xml_root(file).find("polarization") is not None


VOC = Format("voc", (".xml",), _is_voc, read=_read)
# It looks like roLabelImg's, but the angle is that of <h>, the long side.
RSDD = Format("rsdd", (".xml",), _is_rsdd, read=partial(_read, rsdd=True))
