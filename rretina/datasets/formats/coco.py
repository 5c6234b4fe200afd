"""COCO JSON: polygons, masks, and boxes of four or five numbers."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina.datasets.formats.common import Context, Format, Labels, Record, Row, labels_from_rows
from rretina.datasets.formats.five_numbers import five_number_polygons
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.masks import mask_box
from rretina.datasets.formats.prelabels import ModelLabelledScene, model_of
from rretina.datasets.formats.shapes import (
    as_mapping,
    box_rotation,
    flat_points,
    quadrilateral,
    reading_shape,
    rectangle,
    ticked_flag,
)
from rretina.datasets.formats.values import to_flag, to_name, to_number
from rretina.datasets.formats.writing import image_files, image_name, in_folder, scene_size
from rretina.datasets.scenes import Scene
from rretina.geometry.polygons import signed_areas
from rretina.structures import DIFFICULT, IGNORED

_Json = Mapping[str, Any]


def _recognises(file: LabelFile) -> bool:
    """A damaged file counts too, so that it is reported. COCO's captions, and mere counts under these keys, do not."""
    document = as_mapping(file.json)
    if not {"images", "annotations"} <= document.keys():
        return False
    parts = [part for part in (document["images"], document["annotations"]) if isinstance(part, list)]
    records = [part[0] for part in parts if part and isinstance(part[0], dict)]
    return bool(records) and not any("caption" in item and "category_id" not in item for item in records[1:])


def _records(file: LabelFile) -> Iterator[Record]:
    categories = {str(item["id"]): item["name"] for item in _section(file, "categories", "id", "name")}
    images = _section(file, "images", "id", "file_name")
    by_image: dict[str, list[tuple[str, _Json]]] = {str(image["id"]): [] for image in images}
    if len(by_image) < len(images):
        raise UserError(f"{file.path}: two images have the same id. Give each its own.")
    for index, item in enumerate(_section(file, "annotations", "image_id")):
        location = f"annotations[{index}]"
        if str(item["image_id"]) not in by_image:
            raise UserError(
                f"{file.path}, {location}: no image has the id {item['image_id']!r}. Add it, or remove this."
            )
        by_image[str(item["image_id"])].append((location, item))
    for image in images:
        yield Record(str(image["file_name"]), partial(_read, image, by_image[str(image["id"])], categories))


def _section(file: LabelFile, name: str, *keys: str) -> list[_Json]:
    path, records = file.path, as_mapping(file.json).get(name)
    if not isinstance(records, list):
        raise UserError(f"{path}: a COCO file needs a list of {name!r}. Export it again.")
    for index, record in enumerate(records):
        if not isinstance(record, dict) or any(record.get(key) is None for key in keys):
            raise UserError(f"{path}, {name}[{index}]: it needs {' and '.join(map(repr, keys))}. Export it again.")
    return records


def _read(
    record: _Json,
    items: Sequence[tuple[str, _Json]],
    categories: _Json,
    file: LabelFile,
    image: Path | None,
    context: Context,
) -> Labels:
    rows = []
    for location, item in items:
        with reading_shape(file.path, location, context, "annotation"):
            if str(item.get("category_id")) not in categories:
                raise ValueError(f"no category has the id {item.get('category_id')!r}")
            polygon, flag = _object(item, file.path, location, context)
            rows.append(Row(polygon, to_name(categories[str(item["category_id"])]), flag, location))
    return labels_from_rows("COCO", rows, record.get("width"), record.get("height"))


def _object(item: _Json, path: Path, location: str, context: Context) -> tuple[np.ndarray, int]:
    """An annotation's corners [4,2] and flag."""
    outline, attributes = item.get("segmentation"), as_mapping(item.get("attributes"))
    is_mask, crowd = bool(outline) and not isinstance(outline, list), to_flag(item.get("iscrowd"))
    if is_mask and crowd and "occluded" in attributes:  # An attribute that only CVAT gives every shape.
        context.note("mask", "from CVAT read as objects, though it gives every mask iscrowd=1", f"{path}, {location}")
        crowd = 0
    elif is_mask and crowd:
        context.note(
            "mask", "with iscrowd=1 read as regions to ignore (set it to 0 for objects)", f"{path}, {location}"
        )
    flag = IGNORED if crowd or to_flag(item.get("ignore")) else to_flag(item.get("difficult"))
    if is_mask and flag != IGNORED:
        polygon = _mask_box(as_mapping(outline))
        if not _misses_bbox(polygon, item):
            return polygon, max(flag, ticked_flag(attributes.items()))
        context.note("mask", "outside the annotation's own 'bbox', which is read instead", f"{path}, {location}")
    flag = max(flag, ticked_flag(attributes.items()))
    if isinstance(outline, list) and any(outline):
        parts = outline if all(isinstance(part, list) for part in outline) else [outline]
        return quadrilateral(np.concatenate([flat_points(part) for part in parts])), flag
    return _box(item, path, context), flag


def _box(item: _Json, path: Path, context: Context) -> np.ndarray:
    box = item.get("bbox")
    if not isinstance(box, list) or len(box) not in (4, 5):
        raise ValueError("there is no polygon in 'segmentation', and no 'bbox' of four or five numbers")
    numbers = [to_number(value, "each value of 'bbox'") for value in box]
    if len(numbers) == 5 and min(numbers[2:4]) >= 0:
        return five_number_polygons(np.array(numbers), path, context)[0]
    left, top, width, height = numbers[:4]
    angle = box_rotation(item, as_mapping(item.get("attributes")))
    return rectangle(left + width / 2, top + height / 2, width, height, angle)


def _mask_box(mask: _Json) -> np.ndarray:
    counts, size = mask.get("counts"), mask.get("size")
    if not isinstance(counts, list | str) or not isinstance(size, list) or len(size) != 2:
        raise ValueError("the mask needs 'counts', and a 'size' of two numbers")
    runs = _unpack_runs(counts) if isinstance(counts, str) else counts
    # The runs go down the columns.
    return mask_box(runs, int(to_number(size[0], "the mask's height")))[:, ::-1]


def _unpack_runs(text: str) -> list[int]:
    """COCO's packed run lengths: five bits a character, and from the fourth on, each as a change from two before."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - ord("0")
        if not 0 <= bits < 64 or shift > 60:
            raise ValueError("the mask's 'counts' are not COCO's packed run lengths")
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            signed = value - (1 << shift) if bits & 16 else value
            runs.append(signed + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def _misses_bbox(polygon: np.ndarray, item: _Json) -> bool:
    box = item.get("bbox")
    if not isinstance(box, list) or len(box) != 4:
        return False
    origin, sides = flat_points(box)
    return bool(sides.all() and (np.abs(polygon.mean(axis=0) - origin - sides / 2) > sides / 2 + 1).any())


def _write(
    folders: Mapping[str, Sequence[Scene]], classes: Sequence[str], warnings: list[str]
) -> Iterator[tuple[str, str | Path]]:
    categories = [{"id": index, "name": name} for index, name in enumerate(classes, 1)]
    for split, scenes in folders.items():
        images, annotations = [], list[dict[str, Any]]()
        for image_id, scene in enumerate(scenes, 1):
            width, height = scene_size(scene)
            images.append({"id": image_id, "file_name": image_name(scene), "width": width, "height": height})
            for fields in _annotations(scene):
                annotations.append({"id": len(annotations) + 1, "image_id": image_id} | fields)
        info = {"info": {"description": model}} if (model := model_of(scenes)) else {}
        document = {**info, "images": images, "annotations": annotations, "categories": categories}
        yield in_folder(split, "annotations.json"), json.dumps(document) + "\n"
        yield from image_files(scenes, in_folder(split, "images"))


def _annotations(scene: Scene) -> Iterator[dict[str, Any]]:
    objects = scene.objects
    for row, (polygon, area) in enumerate(zip(objects.polygons, signed_areas(objects.polygons), strict=True)):
        score = {"score": round(float(scene.scores[row]), 4)} if isinstance(scene, ModelLabelledScene) else {}
        yield {
            "category_id": int(objects.labels[row]) + 1,
            "segmentation": [polygon.ravel().tolist()],
            "bbox": [*polygon.min(axis=0).tolist(), *np.ptp(polygon, axis=0).tolist()],
            "area": abs(float(area)),
            "iscrowd": int(objects.flags[row] == IGNORED),
            "difficult": int(objects.flags[row] == DIFFICULT),
            **score,
        }


COCO = Format("coco", (".json",), _recognises, records=_records, write=_write)
