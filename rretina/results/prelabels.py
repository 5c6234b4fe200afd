"""Objects as a data set, for correcting in a labelling tool and training on."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from rretina._log import logger
from rretina._outputs import OutputDirectory
from rretina.config import Radiometry
from rretina.datasets.convert import ModelLabels, stage_dataset
from rretina.datasets.scenes import Dataset, Scene
from rretina.images.files import is_image
from rretina.images.io import image_size
from rretina.results.store import ResultsMetadata
from rretina.structures import Detections, Objects


def write_prelabels(
    output: OutputDirectory,
    label_format: str,
    metadata: ResultsMetadata,
    scenes: Iterable[tuple[str, Detections]],
    radiometry: Radiometry,
) -> None:
    """Stage the labels, and copies of the images."""
    copies = {rows[-1].original: output.path / name for name, rows in output.manifest.files.items() if is_image(name)}
    previous = ResultsMetadata.from_json(output.manifest.metadata)
    can_reuse = not output.overwrite and output.manifest.finished and previous.format == metadata.format
    labelled, scores = [], {}
    for name, objects in scenes:
        record = metadata.scenes[name]
        image = Path(record.path)
        # The original of a scene that `--append` keeps may have been deleted or replaced since.
        if record == previous.scenes.get(name) and (can_reuse or not image.exists()):
            image = copies.get(record.path, image)
        polygons = _clip_for_ultralytics(objects.polygons, image) if label_format == "yolo" else objects.polygons
        labelled.append(Scene(name, image, Objects(polygons, objects.labels, np.zeros(len(objects), np.int8))))
        scores[name] = objects.scores
    dataset, model = Dataset(labelled, tuple(metadata.class_names)), ModelLabels(metadata.model["name"], scores)
    for warning in stage_dataset(output, dataset, label_format, radiometry, model):
        logger.warning(warning)


def _clip_for_ultralytics(polygons: np.ndarray, image: Path) -> np.ndarray:
    """Clip the boxes [N,4,2] that are centred outside the image or exceed it. Ultralytics drops an image with one."""
    size, low, high = image_size(image), polygons.min(axis=1), polygons.max(axis=1)
    centres = (low + high) / 2
    invalid_mask = ((centres < 0) | (centres > size) | (high - low > size)).any(axis=1)
    return np.where(invalid_mask[:, None, None], polygons.clip(0, size), polygons)
