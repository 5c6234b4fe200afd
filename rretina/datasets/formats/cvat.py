"""CVAT's XML 1.1, for images and for video: one file for a job, a task or a project."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from rretina._errors import UserError
from rretina.datasets.formats.common import Context, Format, Labels, Record, Row, labels_from_rows
from rretina.datasets.formats.cvat_writer import write_cvat
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.masks import mask_box
from rretina.datasets.formats.shapes import NoBoxError, quadrilateral, reading_shape, rectangle, ticked_flag, to_points
from rretina.datasets.formats.values import to_name, to_number
from rretina.datasets.formats.xml_file import expect_root, line_of, xml_root

_TITLE = "CVAT XML"
_MAX_FRAMES = 1_000_000
_Shapes = Sequence[tuple[Element, str | None]]  # Each with its class, which in a video is its track's.


def _recognises(file: LabelFile) -> bool:
    root = xml_root(file)
    return root.tag == "annotations" and any(child.tag in ("meta", "image", "track") for child in root)


def _records(file: LabelFile) -> Iterator[Record]:
    root = expect_root(file, "annotations", _TITLE)
    for image in root.iterfind("image"):
        if not image.get("name"):
            raise UserError(f"{file.path}, line {line_of(image)}: the <image> has no name. Export it again.")
        shapes = [(shape, shape.get("label")) for shape in image]
        yield _record(file, image.attrib["name"], image.get("subset"), shapes, image.get("width"), image.get("height"))
    if root.find("track") is not None or root.find("image") is None:
        size = root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height")
        for (subset, frame), shapes in sorted(_frames(file.path, root).items()):
            yield _record(file, f"frame_{frame:06d}", subset, shapes, *size)


def _record(file: LabelFile, name: str, subset: str | None, shapes: _Shapes, *size: str | None) -> Record:
    """A project's export keeps each subset's images in a folder of that name."""
    read = partial(_read, file.path, shapes, size)
    return Record(f"{subset}/{name}", read, (name,), subset) if subset else Record(name, read)


def _frames(path: Path, root: Element) -> dict[tuple[str, int], list[tuple[Element, str | None]]]:
    """The shapes of each (subset, frame number). CVAT exports the interpolated ones too."""
    frames: dict[tuple[str, int], list[tuple[Element, str | None]]] = defaultdict(list)
    tasks: dict[tuple[str, int], str | None] = {}
    for track in root.iterfind("track"):
        for shape in track:
            if not re.fullmatch(r"[0-9]{1,9}", shape.get("frame", "")):
                raise UserError(f"{path}, line {line_of(shape)}: the shape has no frame number. Export it again.")
            key = track.get("subset", ""), int(shape.attrib["frame"])
            if tasks.setdefault(key, track.get("task_id")) != track.get("task_id"):
                raise UserError(f"{path}: several videos have a frame {key[1]}. Export each task on its own.")
            if shape.get("outside") != "1":
                frames[key].append((shape, track.get("label")))
    if len({subset for subset, _ in frames}) < 2:
        subset = next(iter(frames), ("", 0))[0]
        for frame in _frame_range(root):
            frames.setdefault((subset, frame), [])
    return frames


def _frame_range(root: Element) -> range:
    """The frames of a job or a task, of which those with no shape are background."""
    fields = {each.tag: (each.text or "").strip() for each in root.findall("meta/task/*") + root.findall("meta/job/*")}
    step = re.fullmatch(r"step=([1-9][0-9]{0,8})", fields.get("frame_filter", ""))
    if not all(re.fullmatch(r"[0-9]{1,9}", fields.get(key, "")) for key in ("start_frame", "size")):
        return range(0)
    stride = int(step[1]) if step else 1
    start, count = int(fields["start_frame"]), min(int(fields["size"]), _MAX_FRAMES)
    return range(start, start + count * stride, stride)


def _read(
    path: Path, shapes: _Shapes, size: Sequence[str | None], file: LabelFile, image: Path | None, context: Context
) -> Labels:
    rows = []
    for shape, label in shapes:
        with reading_shape(path, line_of(shape), context):
            flag = ticked_flag((each.get("name"), each.text) for each in shape.iterfind("attribute"))
            if shape.get("outside") != "1":
                rows.append(Row(_polygon(shape), to_name(label), flag, line_of(shape)))
    return labels_from_rows(_TITLE, rows, *size)


def _polygon(shape: Element) -> np.ndarray:
    def numbers(*names: str) -> list[float]:
        return [to_number(shape.get(name), repr(name)) for name in names]

    angle = math.radians(to_number(shape.get("rotation") or 0, "'rotation'"))
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        return rectangle((left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top), angle)
    if shape.tag == "ellipse":
        cx, cy, rx, ry = numbers("cx", "cy", "rx", "ry")
        return rectangle(cx, cy, 2 * rx, 2 * ry, angle)
    if shape.tag == "polygon":
        pairs = shape.get("points", "").strip("; ").split(";")
        return quadrilateral(to_points([pair.split(",") for pair in pairs]))
    if shape.tag == "mask":
        left, top, width = numbers("left", "top", "width")
        return mask_box(shape.get("rle", "").split(","), int(width)) + np.array([left, top])
    raise NoBoxError(shape.tag)


CVAT = Format("cvat", (".xml",), _recognises, records=_records, write=write_cvat)
