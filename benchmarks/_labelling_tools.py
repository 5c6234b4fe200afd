"""Read and save labels with the labelling tools' own libraries. `labelling.py` runs this in the reference Python.

    _labelling_tools.py read FORMAT FOLDER FILE     write the folder's objects to FILE
    _labelling_tools.py save FORMAT FOLDER FILE     replace the folder's labels by those in FILE

FILE is JSON: for each image's stem, a list of [class, corners]. The folder has no splits.
"""

import json
import math
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

Objects = dict[str, list[Any]]
_DATUMARO_FORMATS = {"dota": "dota", "coco": "coco_instances", "cvat": "cvat"}


def _datumaro(format: str, folder: Path) -> Any:
    import datumaro

    if format == "coco":  # It wants the names of COCO's own folders.
        copy = Path(tempfile.mkdtemp(dir=folder.parent))
        shutil.copytree(folder / "images", copy / "images/default")
        (copy / "annotations").mkdir()
        shutil.copy(folder / "annotations.json", copy / "annotations/instances_default.json")
        folder = copy
    if format == "dota":  # It wants a split's folder.
        folder = shutil.copytree(folder, Path(tempfile.mkdtemp(dir=folder.parent), "default")).parent
    return datumaro.Dataset.import_from(str(folder), _DATUMARO_FORMATS[format])


def read_datumaro(format: str, folder: Path) -> Objects:
    import datumaro

    dataset, objects = _datumaro(format, folder), {}
    labels = dataset.categories()[datumaro.AnnotationType.label]
    for item in dataset:
        assert item.media.data is not None, f"datumaro cannot load the image of {item.id}"
        shapes = [each for each in item.annotations if format != "coco" or isinstance(each, datumaro.Polygon)]
        objects[item.id] = [
            [labels[each.label].name, np.reshape(each.as_polygon(), (4, 2)).tolist()] for each in shapes
        ]
    return objects


def save_datumaro(format: str, folder: Path, objects: Objects) -> None:
    import datumaro
    from datumaro.components.annotation import RotatedBbox

    dataset, items = _datumaro(format, folder), []
    labels = dataset.categories()[datumaro.AnnotationType.label]
    for item in dataset:
        shapes = []
        for name, corners in objects[item.id]:
            box = RotatedBbox.from_rectangle([tuple(corner) for corner in corners], label=labels.find(name)[0])
            if format == "coco":  # As CVAT hands a turned box to this exporter.
                upright = box.cx - box.w / 2, box.cy - box.h / 2, box.w, box.h
                box = datumaro.Bbox(*upright, label=box.label, attributes={"occluded": False, "rotation": box.r})
            shapes.append(box)
        items.append(item.wrap(annotations=shapes, subset="default"))
    with tempfile.TemporaryDirectory(dir=folder.parent) as export:
        edited = datumaro.Dataset.from_iterable(items, categories=dataset.categories())
        edited.export(export, _DATUMARO_FORMATS[format], save_media=True)
        shutil.rmtree(folder)
        shutil.copytree(export, folder)


def read_labelme(format: str, folder: Path) -> Objects:
    from labelme import LabelFile

    files = {path.stem: LabelFile(str(path)) for path in folder.glob("*.json")}
    return {stem: [[shape["label"], shape["points"]] for shape in file.shapes] for stem, file in files.items()}


def save_labelme(format: str, folder: Path, objects: Objects) -> None:
    from labelme import LabelFile, utils

    for stem, rows in objects.items():
        file = LabelFile(str(folder / f"{stem}.json"))
        width, height = utils.img_data_to_pil(file.image_data).size
        shapes = [{"label": name, "points": corners, "shape_type": "oriented_rectangle"} for name, corners in rows]
        file.save(file.filename, shapes, file.image_path, height, width)


def _task_image(folder: Path, task: dict[str, Any]) -> Path:
    return folder / unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))


def read_label_studio(format: str, folder: Path) -> Objects:
    from label_studio_sdk.converter.utils import convert_annotation_to_yolo_obb
    from label_studio_sdk.label_interface import LabelInterface

    interface, objects = LabelInterface((folder / "label_config.xml").read_text("utf-8")), {}
    interface.validate()
    for task in json.loads((folder / "tasks.json").read_text("utf-8")):
        (answer,) = task["annotations"] or task["predictions"]
        errors = interface.validate_prediction(answer, return_errors=True)
        assert not errors and _task_image(folder, task).is_file(), errors or task["data"]
        objects[_task_image(folder, task).stem] = [
            [each["value"]["rectanglelabels"][0], convert_annotation_to_yolo_obb(each | each["value"], normalize=False)]
            for each in answer["result"]
        ]
    return objects


def save_label_studio(format: str, folder: Path, objects: Objects) -> None:
    from label_studio_sdk.converter import Converter
    from label_studio_sdk.converter.utils import convert_yolo_obb_to_annotation
    from PIL import Image

    tasks = json.loads((folder / "tasks.json").read_text("utf-8"))
    for task in tasks:
        (width, height), results = Image.open(_task_image(folder, task)).size, []
        for index, (name, corners) in enumerate(objects[_task_image(folder, task).stem]):
            value = convert_yolo_obb_to_annotation(corners, width, height) | {"rectanglelabels": [name]}
            size = {key: value.pop(key) for key in ("original_width", "original_height")}
            kind = {"from_name": "label", "to_name": "image", "type": "rectanglelabels"}
            results.append({"id": f"edited{index}", "value": value} | kind | size)
        task["annotations"] = [{"id": task["id"], "completed_by": 1, "result": results}]
    (folder / "tasks.json").write_text(json.dumps(tasks))
    converter = Converter(str(folder / "label_config.xml"), project_dir=None, download_resources=False)
    export = converter.convert_to_json_min if format == "label-studio-min" else converter.convert_to_json
    export(str(folder / "tasks.json"), str(folder), is_dir=False)
    (folder / "tasks.json").unlink()


def _ultralytics(folder: Path) -> tuple[dict[int, str], list[dict[str, Any]]]:
    from ultralytics.data import YOLODataset
    from ultralytics.data.utils import check_det_dataset

    data = check_det_dataset(str(folder / "data.yaml"), autodownload=False)
    labels = YOLODataset(img_path=data["train"], data=data, task="obb", augment=False).labels
    for cache in folder.rglob("*.cache"):
        cache.unlink()
    return data["names"], labels


def read_yolo(format: str, folder: Path) -> Objects:
    names, labels = _ultralytics(folder)
    return {
        Path(each["im_file"]).stem: [
            [names[int(index)], (corners * each["shape"][::-1]).tolist()]
            for (index,), corners in zip(each["cls"], each["segments"], strict=True)
        ]
        for each in labels
    }


def save_yolo(format: str, folder: Path, objects: Objects) -> None:
    import torch
    from ultralytics.engine.results import Results

    names, labels = _ultralytics(folder)
    for each in labels:
        stem, boxes = Path(each["im_file"]).stem, []
        for name, corners in objects[stem]:
            along, across = np.subtract(corners[1], corners[0]), np.subtract(corners[3], corners[0])
            box = [*np.mean(corners, axis=0), math.hypot(*along), math.hypot(*across), math.atan2(along[1], along[0])]
            boxes.append([*box, 1, list(names.values()).index(name)])
        (folder / "labels" / f"{stem}.txt").write_text("")
        found = Results(np.zeros((*each["shape"], 3), np.uint8), stem, names, obb=torch.tensor(boxes).reshape(-1, 7))
        found.save_txt(folder / "labels" / f"{stem}.txt")


_TOOLS = {
    **dict.fromkeys(_DATUMARO_FORMATS, (read_datumaro, save_datumaro)),
    **dict.fromkeys(("label-studio", "label-studio-min"), (read_label_studio, save_label_studio)),
    "labelme": (read_labelme, save_labelme),
    "yolo": (read_yolo, save_yolo),
}

if __name__ == "__main__":
    action, format, folder, file = sys.argv[1:]
    read, save = _TOOLS[format]
    if action == "read":
        Path(file).write_text(json.dumps(read(format, Path(folder))))
    else:
        save(format, Path(folder), json.loads(Path(file).read_text()))
