"""Writing a Label Studio project: its tasks, its labelling interface, and its images as local files."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from rretina._messages import counted
from rretina.datasets.formats.cvat_writer import xml_text
from rretina.datasets.formats.prelabels import Shape, model_of, shapes_of
from rretina.datasets.formats.shapes import FLAG_NAMES
from rretina.datasets.formats.viewable import viewable_files, viewable_name
from rretina.datasets.formats.writing import in_folder, scene_size
from rretina.datasets.scenes import Scene
from rretina.geometry import boxes_to_polygons

FLAG_CONTROL = "rretina_flag"


def write_label_studio(
    folders: Mapping[str, Sequence[Scene]], classes: Sequence[str], warnings: list[str]
) -> Iterator[tuple[str, str | Path]]:
    """All splits go into one project. The folders of its images keep them apart."""
    tasks: list[dict[str, Any]] = []
    has_polygons, changes = False, Counter[str]()
    for split, scenes in folders.items():
        folder, model = in_folder("images", split), model_of(scenes)
        for scene in scenes:
            shapes, size = list(shapes_of(scene, classes)), scene_size(scene)
            has_polygons |= any(shape.box is None for shape in shapes)
            results = [result for index, shape in enumerate(shapes) for result in _results(shape, index, size, changes)]
            path = quote(in_folder(folder, viewable_name(scene, "label-studio")), errors="surrogateescape")
            task = {"id": len(tasks) + 1, "data": {"image": f"/data/local-files/?d={path}"}}
            if model:
                # Sorting a project by its prediction score then puts the doubtful images first.
                score = {"score": min(shape.score or 0 for shape in shapes)} if shapes else {}
                task |= {"annotations": [], "predictions": [{"model_version": model, "result": results} | score]}
            else:
                task |= {"annotations": [{"result": results}]}
            tasks.append(task)
        yield from viewable_files(scenes, folder, "label-studio")
    cause = "since Label Studio refuses predictions with values over 100 percent"
    for change, count in changes.items():
        warnings.append(f"{counted(count, 'object')} at an image's edge {change}, {cause}.")
    yield "label_config.xml", _interface(classes, has_polygons)
    yield "tasks.json", json.dumps(tasks) + "\n"


def _results(shape: Shape, index: int, size: tuple[int, int], changes: Counter[str]) -> Iterator[dict[str, Any]]:
    percent = 100 / np.array(size)
    geometry: dict[str, Any]
    if shape.box:
        control, kind = "label", "rectanglelabels"
        geometry = _rectangle(shape.box, percent, shape.score is not None, changes)
    else:
        control, kind = "outline", "polygonlabels"
        geometry = {"points": (shape.polygon * percent).tolist(), "closed": True}
    region = {"id": f"r{index}", "to_name": "image", "original_width": size[0], "original_height": size[1]}
    score = {} if shape.score is None else {"score": shape.score}
    yield region | score | {"from_name": control, "type": kind, "value": geometry | {kind: [shape.name]}}
    if shape.flag:
        choice = {"choices": [FLAG_NAMES[shape.flag]]}
        yield region | {"from_name": FLAG_CONTROL, "type": "choices", "value": geometry | choice}


def _rectangle(box: Sequence[float], percent: np.ndarray, predicted: bool, changes: Counter[str]) -> dict[str, float]:
    """The same rectangle can be given from each of its corners. The first is kept where it can be."""
    cx, cy, w, h, degrees = box
    corners = boxes_to_polygons([[cx, cy, w, h, np.radians(degrees)]])[0]
    options = {i: np.ravel([corners[i], (h, w) if i % 2 else (w, h)] * percent) for i in (0, 2, 1, 3)}
    start = min(options, key=lambda i: max(options[i].max(), 100)) if predicted else 0
    values = options[start]
    if predicted and values.max() > 100:
        changes["cut to fit it"] += 1
        values = np.minimum(values, 100)
    elif start:
        changes["given from another corner, and so with another front"] += 1
    x, y, width, height = values.tolist()
    return {"x": x, "y": y, "width": width, "height": height, "rotation": (degrees + 90 * start) % 360}


def _interface(classes: Sequence[str], has_polygons: bool) -> str:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    controls = [SubElement(view, "RectangleLabels", name="label", toName="image", canRotate="true")]
    if has_polygons:
        controls.append(SubElement(view, "PolygonLabels", name="outline", toName="image"))
    for control in controls:
        control.extend(Element("Label", value=name) for name in classes)
    flags = SubElement(view, "Choices", name=FLAG_CONTROL, toName="image", perRegion="true", showInline="true")
    flags.extend(Element("Choice", value=name) for name in FLAG_NAMES.values())
    return xml_text(view)
