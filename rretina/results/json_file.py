"""`detections.json`: all scenes of a run in one file."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina._names import class_key
from rretina.datasets.encoding import decode
from rretina.datasets.text import LARGEST_NUMBER
from rretina.results.task1 import Rows
from rretina.structures import Detections

_FORMAT_VERSION = 1


def read_json_results(path: Path) -> Rows:
    hint = "Expected the detections.json that `rretina predict --format json` writes."
    try:
        content = json.loads(decode(path.read_bytes()))
        is_newer = int(content["format_version"]) > _FORMAT_VERSION
        if not is_newer:
            return _parse_rows(content)
    except KeyError as error:
        raise UserError(f"{path}: {error} is missing. {hint}") from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UserError(f"{path}: {error}. {hint}") from None
    raise UserError(f"{path} has format version {content['format_version']}, from a newer rretina. Upgrade rretina.")


def _parse_rows(content: dict[str, Any]) -> Rows:
    class_names = {class_key(str(name)): str(name) for name in content["classes"]}
    labels_by_key = {key: label for label, key in enumerate(class_names)}
    scenes, labels, numbers = [], [], []
    for scene in content["scenes"]:
        for number, row in enumerate(scene["detections"], 1):
            try:
                values = np.append(np.float64(row["score"]), np.array(row["polygon"], np.float64))
            except ValueError:
                values = np.zeros(0)
            location, key = f"detection {number} of {scene['name']!r}", class_key(str(row["class"]))
            if len(values) != 9 or not np.abs(values).max() <= LARGEST_NUMBER:
                raise ValueError(f"{location} needs a score and 4 corners, all finite numbers")
            if key not in labels_by_key:
                raise ValueError(f"{location} has the class {row['class']!r}, which is not among the file's classes")
            scenes.append(str(scene["name"]))
            labels.append(labels_by_key[key])
            numbers.append(values)
    table = np.array(numbers).reshape(-1, 9)
    polygons = table[:, 1:].reshape(-1, 4, 2)
    with_heading = [class_key(str(name)) for name in content.get("heading_classes", ())]
    if not set(with_heading) <= set(class_names):
        raise ValueError("its heading_classes are not a list of its classes")
    rows = tuple(class_names.values()), scenes, np.array(labels, np.int32), table[:, 0], polygons
    return Rows(*rows, tuple(class_names[key] for key in with_heading))


def format_json_chunks(
    scenes: Iterable[tuple[str, Detections]], class_names: Sequence[str], heading_classes: Sequence[str] = ()
) -> Iterator[str]:
    """The text of the file, one scene at a time."""
    header = {"format_version": _FORMAT_VERSION, "classes": list(class_names)}
    if heading_classes:
        header["heading_classes"] = list(heading_classes)
    yield f'{json.dumps(header)[:-1]}, "scenes": ['
    for index, (scene, detections) in enumerate(scenes):
        columns = detections.labels, detections.scores, detections.polygons.round(3), detections.boxes.round(6)
        rows = [
            {"class": detections.class_names[label], "score": float(f"{score:.8g}"), "polygon": polygon, "box": box}
            for label, score, polygon, box in zip(*(column.tolist() for column in columns), strict=True)
        ]
        for row, heading in zip(rows, detections.headings.round(6).tolist(), strict=True):
            if not math.isnan(heading):
                row["heading"] = heading
        yield (",\n" if index else "\n") + json.dumps({"name": scene, "detections": rows}, allow_nan=False)
    yield "\n]}\n"
