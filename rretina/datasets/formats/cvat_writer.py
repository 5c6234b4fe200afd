"""Writing CVAT's XML 1.1: a folder for each split, laid out as CVAT exports a task with its images."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rretina._errors import UserError
from rretina.datasets.formats.prelabels import Shape, model_of, shapes_of
from rretina.datasets.formats.shapes import FLAG_NAMES
from rretina.datasets.formats.viewable import viewable_files, viewable_name
from rretina.datasets.formats.writing import in_folder, scene_size
from rretina.datasets.scenes import Scene

_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_cvat(
    folders: Mapping[str, Sequence[Scene]], classes: Sequence[str], warnings: list[str]
) -> Iterator[tuple[str, str | Path]]:
    for split, scenes in folders.items():
        root = Element("annotations")
        _add_fields(root, version="1.1")
        _add_task(SubElement(root, "meta"), split, scenes, classes)
        for index, scene in enumerate(scenes):
            (width, height), name = scene_size(scene), viewable_name(scene, "cvat")
            image = SubElement(root, "image", id=str(index), name=name, width=str(width), height=str(height))
            image.extend(map(_shape, shapes_of(scene, classes)))
        yield in_folder(split, "annotations.xml"), '<?xml version="1.0" encoding="utf-8"?>\n' + xml_text(root)
        yield from viewable_files(scenes, in_folder(split, "images"), "cvat")


def xml_text(root: Element) -> str:
    indent(root)
    text = tostring(root, encoding="unicode") + "\n"
    if found := _NOT_IN_XML.search(text):
        around = text[max(0, found.start() - 20) : found.end() + 20]
        raise UserError(f"XML cannot hold the character {found[0]!r}, as in {around!r}. Rename that file or class.")
    return text


def _add_fields(parent: Element, **fields: str) -> None:
    for tag, text in fields.items():
        SubElement(parent, tag).text = text


def _add_task(meta: Element, split: str, scenes: Sequence[Scene], classes: Sequence[str]) -> None:
    """A project that has no labels yet takes them from here, with their attributes."""
    task, model = SubElement(meta, "task"), model_of(scenes)
    _add_fields(task, name=model or split or "labels", size=str(len(scenes)), mode="annotation")
    labels = SubElement(task, "labels")
    kinds = dict.fromkeys(FLAG_NAMES.values(), ("checkbox", "false")) | ({"score": ("text", "")} if model else {})
    for name in classes:
        label = SubElement(labels, "label")
        _add_fields(label, name=name, type="any")
        attributes = SubElement(label, "attributes")
        for key, (kind, default) in kinds.items():
            attribute = SubElement(attributes, "attribute")
            _add_fields(attribute, name=key, mutable="False", input_type=kind, default_value=default, values=default)


def _shape(shape: Shape) -> Element:
    source = "manual" if shape.score is None else "auto"
    common = {"label": shape.name, "source": source, "occluded": "0", "z_order": "0"}
    if shape.box:
        cx, cy, w, h, degrees = shape.box
        numbers = {"xtl": cx - w / 2, "ytl": cy - h / 2, "xbr": cx + w / 2, "ybr": cy + h / 2}
        sides = {key: f"{value:.4f}" for key, value in numbers.items()}
        element = Element("box", common | sides, rotation=f"{degrees:.6f}")
    else:
        element = Element("polygon", common, points=";".join(f"{x:.4f},{y:.4f}" for x, y in shape.polygon))
    if shape.flag:
        SubElement(element, "attribute", name=FLAG_NAMES[shape.flag]).text = "true"
    if shape.score is not None:
        SubElement(element, "attribute", name="score").text = str(shape.score)
    return element
