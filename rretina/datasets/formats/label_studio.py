"""Label Studio's JSON and JSON-MIN: one file of tasks, each an image."""

import base64
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from rretina._errors import UserError
from rretina.datasets.formats.common import Context, Format, Labels, Record, Row, labels_from_rows
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.label_studio_writer import FLAG_CONTROL, write_label_studio
from rretina.datasets.formats.shapes import (
    NoBoxError,
    as_mapping,
    quadrilateral,
    reading_shape,
    rectangle,
    ticked_flag,
    to_points,
)
from rretina.datasets.formats.values import to_name, to_number

_Json = Mapping[str, Any]
_GEOMETRY = ("x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points", "rle", "vertices", "sequence")
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-(?=.)")


class _Answer(NamedTuple):
    """One annotation or prediction of a task. Its `results` have the full export's form."""

    results: Sequence[_Json]
    rank: tuple[bool, str]
    predicted: bool = False
    lost_flags: bool = False


def _tasks(file: LabelFile) -> list[Any]:
    return file.json if isinstance(file.json, list) else [file.json]


def _recognises(file: LabelFile) -> bool:
    for task in map(as_mapping, _tasks(file)):
        full = isinstance(task.get("data"), dict) and task.keys() & {"annotations", "completions", "predictions"}
        if full or {"annotation_id", "annotator"} <= task.keys() or _min_results(task):
            return True
    return False


def _records(file: LabelFile) -> Iterator[Record]:
    """A task that is not labelled yet, or was skipped, gets no record: it is no background image."""
    images: dict[str, tuple[str, list[_Answer]]] = {}
    for number, task in enumerate(map(as_mapping, _tasks(file)), 1):
        location, full = f"task {task.get('id', number)}", isinstance(task.get("data"), dict)
        answers = _answers(task, f"{file.path}, {location}") if full else _min_answers(task)
        name = _image_path(task["data"] if full else task, f"{file.path}, {location}")
        images.setdefault(name, (location, []))[1].extend(answers)
    for name, (location, answers) in images.items():
        if answers:
            base = name.rpartition("/")[2]
            upload = _UPLOAD_PREFIX.match(base)
            # An upload gets a prefix, and underscores for its spaces.
            others = (base[upload.end() :], base[upload.end() :].replace("_", " ")) if upload else ()
            yield Record(name, partial(_read, file.path, location, answers), others)


def _answers(task: _Json, where: str) -> list[_Answer]:
    annotations = _objects(task.get("annotations") or task.get("completions"), where)
    predictions = task.get("predictions")
    # An export may give only the predictions' ids.
    inline = [each for each in predictions if isinstance(each, dict)] if isinstance(predictions, list) else []
    return [
        _Answer(_objects(each.get("result"), where), _rank(each), predicted=not annotations)
        for each in annotations or inline
        if not (each.get("was_cancelled") or each.get("skipped"))
    ]


def _objects(value: Any, where: str) -> list[_Json]:
    if value and not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        raise UserError(f"{where}: its annotations and their results must be lists of objects. Export it again.")
    return value or []


def _rank(answer: _Json) -> tuple[bool, str]:
    return bool(answer.get("ground_truth")), str(answer.get("updated_at") or answer.get("created_at") or "")


def _min_answers(task: _Json) -> list[_Answer]:
    results = _min_results(task)
    if not results and task.get("annotation_id") in (None, ""):
        return []
    return [_Answer(results, _rank(task), lost_flags=FLAG_CONTROL in task)]


def _min_results(task: _Json) -> list[_Json]:
    """JSON-MIN lists each control's values under the control's name."""
    lists = {control: values for control, values in task.items() if isinstance(values, list)}
    values = [(control, as_mapping(value)) for control, each in lists.items() for value in each]
    return [
        {**value, "from_name": control, "value": value}
        for control, value in values
        if "original_width" in value or any(key.endswith("labels") and key != "labels" for key in value)
    ]


def _image_path(data: _Json, where: str) -> str:
    """The path in the task's address of its image. Nothing is fetched."""
    from rretina.images.files import is_image

    paths = {key: _path_in(value) for key, value in data.items() if isinstance(value, str)}
    images = {key: path for key, path in paths.items() if is_image(path)}
    if paths.get("image"):
        return paths["image"]
    if len(set(images.values())) != 1:
        found = f"the fields {sorted(images)} each name an image" if images else "no field names an image"
        raise UserError(f"{where}: {found}. Name the labelled one's field 'image'.")
    return next(iter(images.values()))


def _path_in(address: str) -> str:
    if stated := re.search(r"[?&](?:d|filepath)=([^&]*)", address):
        return unquote(stated[1])
    if stored := re.search(r"[?&]fileuri=([^&]*)", address):  # A file in cloud storage.
        with suppress(ValueError):
            return base64.urlsafe_b64decode(unquote(stored[1])).decode().partition("://")[2]
    if address.startswith(("http://", "https://", "/data/")):
        address = unquote(address.partition("?")[0])
    return address.rpartition("://")[2]


def _read(
    path: Path, task: str, answers: Sequence[_Answer], file: LabelFile, image: Path | None, context: Context
) -> Labels:
    people = [answer for answer in answers if not answer.predicted]
    answer = max(reversed(people or answers), key=lambda each: each.rank)
    remarks = {
        "with several annotations, of which the ground truth or else the latest is read": len(people) > 1,
        "model-labelled and not yet corrected, and read as predicted": answer.predicted,
        "without the difficult and ignore flags, which only the full JSON export keeps": answer.lost_flags,
    }
    for remark in filter(remarks.__getitem__, remarks):
        context.note("task", remark, f"{path}, {task}")
    rows, size = [], (None, None)
    for number, region in enumerate(_regions(answer.results), 1):
        location, size = f"{task}, region {number}", (region.get("original_width"), region.get("original_height"))
        with reading_shape(path, location, context, "region"):
            polygon = _polygon(region, _size(size, image))
            names = [name for key in region if key.endswith("labels") for name in _as_list(region[key])]
            if len(names) > 1:
                context.note("region", "with several classes, of which the first is read", f"{path}, {location}")
            flag = ticked_flag((choice, True) for choice in _as_list(region.get("choices")))
            rows.append(Row(polygon, to_name(next(iter(names), None)), flag, location))
    return labels_from_rows("Label Studio", rows, *size)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _regions(results: Sequence[_Json]) -> list[dict[str, Any]]:
    """A shape, its class and its choices may each be a result of their own, which repeats the id and the geometry."""
    regions: dict[tuple[str, int], dict[str, Any]] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for result in results:
        value = as_mapping(result.get("value"))
        geometry = {key: value[key] for key in _GEOMETRY if key in value}
        if geometry or any(key.endswith("labels") for key in value):  # Others are about the whole image.
            shape, control = repr((result.get("id"), geometry)), str(result.get("from_name"))
            seen[shape, control] += 1
            size = {key: result[key] for key in ("original_width", "original_height") if key in result}
            regions.setdefault((shape, seen[shape, control]), {}).update({**value, **size})
    return list(regions.values())


def _size(stated: Sequence[Any], image: Path | None) -> np.ndarray:
    """The image's own size goes first: values are in percent, and the tool may have shown a smaller copy."""
    from rretina.images.header import read_header

    if image:
        return np.array(read_header(image)[:2], np.float64)
    return np.array([to_number(stated[0], "'original_width'"), to_number(stated[1], "'original_height'")])


def _polygon(region: _Json, size: np.ndarray) -> np.ndarray:
    """Percent become pixels first. A rectangle turns about its top-left corner, an ellipse about its centre."""

    def pixels(x: str, y: str) -> np.ndarray:
        return np.array([to_number(region.get(x), repr(x)), to_number(region.get(y), repr(y))]) * size / 100

    if "points" in region:
        return quadrilateral(to_points(region["points"]) * size / 100)
    for key, kind in (("rle", "brush"), ("vertices", "vector"), ("sequence", "video track")):
        if key in region:
            raise NoBoxError(kind)
    if region.keys() & set(_GEOMETRY) == {"x", "y", "width"} and "rectanglelabels" not in region:
        raise NoBoxError("key point")
    angle, origin = math.radians(to_number(region.get("rotation") or 0, "'rotation'")), pixels("x", "y")
    if "radiusX" in region:
        width, height = 2 * pixels("radiusX", "radiusY")
        return rectangle(origin[0], origin[1], width, height, angle)
    width, height = pixels("width", "height")
    corners = rectangle(0, 0, width, height, angle)
    return corners - corners[0] + origin


LABEL_STUDIO = Format("label-studio", (".json",), _recognises, records=_records, write=write_label_studio)
