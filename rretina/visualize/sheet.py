"""A picture of samples with their labels, to see at a glance that they sit on the objects."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rretina.config import DataConfig
from rretina.images.io import open_scene
from rretina.images.reader import scaled_size
from rretina.visualize.drawing import draw_polygons

_MAX_SAMPLES, _COLUMNS, _CELL, _GAP = 12, 4, 480, 6


class LabelledImage(NamedTuple):
    """An image file with its objects: polygons [N,4,2] and labels [N]."""

    path: Path
    polygons: np.ndarray
    labels: np.ndarray


def draw_sheet(images: Sequence[LabelledImage], classes: Sequence[str], data: DataConfig) -> np.ndarray:
    """uint8 RGB: a part of each of some images, selected to show as many classes as can be."""
    samples = _select_samples(images, len(classes))
    columns, pitch = min(_COLUMNS, len(samples)), _CELL + _GAP
    sheet = np.full((math.ceil(len(samples) / columns) * pitch, columns * pitch, 3), 32, np.uint8)
    all_labels, has_heading = [], np.isin(classes, data.with_heading(classes))
    for cell, (index, row) in enumerate(samples):
        pixels, polygons, labels = _crop_cell(images[index], row, data)
        pixels = draw_polygons(pixels, polygons, labels, classes, has_heading=has_heading[labels])[: len(pixels)]
        left, top = cell % columns * pitch, cell // columns * pitch
        sheet[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        all_labels.append(labels)
    # The cells' legends were cut off. Objects placed out of sight bring one legend for the whole sheet.
    labels = np.concatenate(all_labels)
    return draw_polygons(sheet, np.full((len(labels), 4, 2), -_CELL), labels, classes)


def _select_samples(images: Sequence[LabelledImage], classes: int) -> list[tuple[int, int | None]]:
    """Indices of images, each with the row of an object to centre on."""
    shuffled = np.random.default_rng(0).permutation(len(images)).tolist()
    selected: dict[int, int | None] = {}
    for label in range(min(classes, _MAX_SAMPLES)):
        index = next((index for index in shuffled if index not in selected and label in images[index].labels), None)
        if index is not None:
            selected[index] = int(np.argmax(images[index].labels == label))
    for index in sorted(shuffled, key=lambda index: not len(images[index].labels)):
        selected.setdefault(index, 0 if len(images[index].labels) else None)
    return list(selected.items())[:_MAX_SAMPLES]


def _crop_cell(image: LabelledImage, row: int | None, data: DataConfig) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixels around an object, and the polygons and labels of the objects that reach into them."""
    focus = np.zeros((1, 2)) if row is None else image.polygons[row]
    with open_scene(image.path, data.radiometry.for_pictures()) as scene:
        scale = _CELL / min(max(scene.width, scene.height), max(data.tile_size, 1.5 * np.ptp(focus, axis=0).max()))
        whole = np.array(scaled_size(scene.width, scene.height, scale))
        extent = np.minimum(whole, _CELL)
        origin = np.clip(focus.mean(axis=0) * scale - extent / 2, 0, whole - extent).astype(int)
        pixels = scene.scaled_window(scale, *origin.tolist(), *extent.tolist())
    polygons = image.polygons * scale - origin
    shown = ((polygons.max(axis=1) > 0) & (polygons.min(axis=1) < extent)).all(axis=1)
    return pixels, polygons[shown], image.labels[shown]
