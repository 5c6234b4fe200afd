"""LabelMe's JSON, one file an image, and X-AnyLabeling's extension of it."""

import base64
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina.datasets.formats.common import Context, Format, Labels, Row, labels_from_rows
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.masks import pixels_box
from rretina.datasets.formats.prelabels import Shape, model_of, shapes_of
from rretina.datasets.formats.shapes import (
    FLAG_NAMES,
    NoBoxError,
    as_mapping,
    quadrilateral,
    reading_shape,
    ticked_flag,
    to_points,
    upright_box,
)
from rretina.datasets.formats.values import to_name
from rretina.datasets.formats.viewable import viewable_files, viewable_name
from rretina.datasets.formats.writing import in_folder, scene_size
from rretina.datasets.scenes import Scene

# Their corners are already turned, so X-AnyLabeling's `direction` adds nothing.
_OUTLINES = ("polygon", "rotation", "oriented_rectangle", "quadrilateral", "rectangle")
_VERSION = "5.0.1"  # Of the file layout that is written, which LabelMe 5 and 6 and X-AnyLabeling open.


def _recognises(file: LabelFile) -> bool:
    document = as_mapping(file.json)
    shapes = document.get("shapes")
    has_points = isinstance(shapes, list) and any("points" in as_mapping(shape) for shape in shapes[:1])
    return has_points or ("shapes" in document and "imagePath" in document)


def _read(file: LabelFile, image: Path | None, context: Context) -> Labels:
    document, rows = as_mapping(file.json), []
    if not isinstance(document.get("shapes"), list):
        raise UserError(f"{file.path}: a LabelMe file needs a list of 'shapes'. Save it again, or move it away.")
    for index, shape in enumerate(map(as_mapping, document["shapes"])):
        location = f"shapes[{index}]"
        with reading_shape(file.path, location, context):
            flag = ticked_flag([*shape.items(), *as_mapping(shape.get("flags")).items()])
            rows.append(Row(_polygon(shape), to_name(shape.get("label")), flag, location))
    return labels_from_rows("LabelMe", rows, document.get("imageWidth"), document.get("imageHeight"))


def _polygon(shape: Mapping[str, Any]) -> np.ndarray:
    kind, points = str(shape.get("shape_type") or "polygon").strip().lower(), to_points(shape.get("points"))
    if kind in ("circle", "mask") and len(points) != 2:
        raise ValueError(f"a {kind} needs 2 points, but this has {len(points)}")
    if kind == "rectangle" and len(points) == 2:
        return upright_box(*points.min(axis=0), *points.max(axis=0))
    if kind in _OUTLINES:
        return quadrilateral(points)
    if kind == "circle":
        radius = np.linalg.norm(points[1] - points[0])
        return upright_box(*(points[0] - radius), *(points[0] + radius))
    if kind == "mask":
        return _mask_box(shape.get("mask")) + points.min(axis=0)
    raise NoBoxError(kind)


def _mask_box(encoded: Any) -> np.ndarray:
    from PIL import Image

    try:
        mask = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]).convert("L")) > 0
    except OSError, TypeError, ValueError, SyntaxError, Image.DecompressionBombError:
        raise ValueError("'mask' is not a PNG in base64") from None
    rows = np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        raise NoBoxError("empty mask")
    first, last = mask[rows].argmax(axis=1), mask.shape[1] - 1 - mask[rows, ::-1].argmax(axis=1)
    return pixels_box(np.column_stack([np.concatenate([first, last]), np.tile(rows, 2)]))


def _write(
    folders: Mapping[str, Sequence[Scene]], classes: Sequence[str], warnings: list[str]
) -> Iterator[tuple[str, str | Path]]:
    yield "classes.txt", "".join(f"{name}\n" for name in classes)
    for split, scenes in folders.items():
        description = model_of(scenes) or ""
        for scene in scenes:
            width, height = scene_size(scene)
            document: dict[str, Any] = {
                "version": _VERSION,
                "flags": {},
                "shapes": [_shape(shape, description) for shape in shapes_of(scene, classes)],
                "imagePath": viewable_name(scene, "labelme"),
                "imageData": None,
                "imageHeight": height,
                "imageWidth": width,
            }
            yield in_folder(split, f"{scene.name}.json"), json.dumps(document, indent=1) + "\n"
        yield from viewable_files(scenes, split, "labelme")


def _shape(shape: Shape, description: str) -> dict[str, Any]:
    """A polygon, since LabelMe and X-AnyLabeling each refuse the other's name for a turned rectangle."""
    fields = {
        "label": shape.name,
        "points": shape.polygon,
        "group_id": None,
        "description": description,
        "shape_type": "polygon",
        "flags": {name: shape.flag == flag for flag, name in FLAG_NAMES.items()},
    }
    return fields if shape.score is None else fields | {"score": shape.score}


LABELME = Format("labelme", (".json",), _recognises, read=_read, write=_write)
