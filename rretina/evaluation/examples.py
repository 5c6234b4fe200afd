"""Crops of the worst errors, for the report."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import cv2
import numpy as np

from rretina._errors import UserError
from rretina._log import logger
from rretina.config import Radiometry
from rretina.evaluation.breakdown import worst_false_positives, worst_misses
from rretina.evaluation.matching import Boxes, Matches
from rretina.evaluation.scoring import MATCH_IOU, Evaluation
from rretina.images.io import open_scene
from rretina.visualize.drawing import draw_outlines

OBJECT_COLOUR, DETECTION_COLOUR = (61, 255, 87), (255, 61, 113)
_EXAMPLE_COUNT = 12
_CROP_SIDE = 240
_MAX_WINDOW_SIDE = 6000  # bounds the memory that one wild box can take


@dataclass
class ErrorExample:
    """One error: its polygon [4,2], what else lies there [K,4,2], and once it is cropped, a JPEG."""

    scene: int
    title: str
    detail: str
    polygon: np.ndarray
    others: np.ndarray
    is_miss: bool
    picture: bytes = b""


def crop_error_examples(evaluation: Evaluation, radiometry: Radiometry) -> list[ErrorExample]:
    """The worst misses and false positives of the scenes that have images. Each image is opened once."""
    matches = evaluation.matches
    examples = [
        _describe_miss(matches, row)
        for row in _select_across_classes(matches, matches.objects, worst_misses(evaluation))
    ]
    examples += [
        _describe_false_positive(matches, row)
        for row in _select_across_classes(matches, matches.found, worst_false_positives(evaluation))
    ]
    by_image = defaultdict(list)
    for example in examples:
        by_image[matches.scenes[example.scene].image].append(example)
    for image, group in by_image.items():
        assert image is not None
        try:
            with open_scene(image, radiometry.for_pictures()) as scene:
                for example in group:
                    if window := _compute_crop_window(example.polygon, scene.width, scene.height):
                        example.picture = _draw_example(example, scene.window(*window), window[:2])
        except (UserError, OSError) as error:
            logger.warning(f"the report has no crops of {image.name}: {error}")
    return [example for example in examples if example.picture]


def _select_across_classes(matches: Matches, boxes: Boxes, ranked: np.ndarray) -> list[int]:
    """The first of `ranked` with an image, spread over the classes so that one does not fill the page."""
    has_image = np.array([scene.image is not None for scene in matches.scenes], bool)
    ranked = ranked[has_image[boxes.scenes[ranked]]]
    class_counts: Counter[int] = Counter()
    rounds = []
    for label in boxes.labels[ranked].tolist():
        rounds.append(class_counts[label] // 3)
        class_counts[label] += 1
    return ranked[np.sort(np.argsort(rounds, kind="stable")[:_EXAMPLE_COUNT])].tolist()


def _describe_miss(matches: Matches, row: int) -> ErrorExample:
    detections, objects, iou = matches.pairs
    label, pair_indices = matches.objects.labels[row], np.flatnonzero(objects == row)
    closest = pair_indices[np.argsort(-iou[pair_indices], kind="stable")[:1]]
    detail = "nothing detected here"
    for pair in closest:
        detail = f"nearest: {matches.classes[matches.found.labels[detections[pair]]]}, IoU {iou[pair]:.2f}"
    others = matches.found.polygons[detections[closest]]
    scene, polygon = matches.objects.scenes[row], matches.objects.polygons[row]
    return ErrorExample(scene, matches.classes[label], detail, polygon, others, is_miss=True)


def _describe_false_positive(matches: Matches, row: int) -> ErrorExample:
    detections, objects, iou = matches.pairs
    pair_indices = np.flatnonzero(detections == row)
    if matches.nearest_iou[row] > MATCH_IOU:
        detail = "a second box on one object"
    elif len(pair_indices):
        pair = pair_indices[iou[pair_indices].argmax()]
        detail = f"nearest: {matches.classes[matches.objects.labels[objects[pair]]]}, IoU {iou[pair]:.2f}"
    else:
        detail = "nothing labelled here"
    title = f"{matches.classes[matches.found.labels[row]]} {matches.scores[row]:.2f}"
    others = matches.objects.polygons[objects[pair_indices]]
    return ErrorExample(matches.found.scenes[row], title, detail, matches.found.polygons[row], others, is_miss=False)


def _compute_crop_window(polygon: np.ndarray, width: int, height: int) -> tuple[int, int, int, int] | None:
    """(left, top, width, height) around a polygon and inside the scene; None when the polygon is outside it."""
    low, high = polygon.min(axis=0), polygon.max(axis=0)
    if (high <= 0).any() or (low >= (width, height)).any():
        return None
    size = np.minimum(int(np.clip(1.5 * (high - low).max(), 80, _MAX_WINDOW_SIDE)), (width, height))
    left, top = np.clip((low + high - size) / 2, 0, (width, height) - size)
    return int(left), int(top), int(size[0]), int(size[1])


def _draw_example(example: ErrorExample, pixels: np.ndarray, origin: tuple[int, int]) -> bytes:
    zoom = _CROP_SIDE / max(pixels.shape[:2])
    size = max(1, round(pixels.shape[1] * zoom)), max(1, round(pixels.shape[0] * zoom))
    crop = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)
    own, other = (OBJECT_COLOUR, DETECTION_COLOUR) if example.is_miss else (DETECTION_COLOUR, OBJECT_COLOUR)
    draw_outlines(crop, (example.others - origin) * zoom, other)
    draw_outlines(crop, (example.polygon[None] - origin) * zoom, own, thickness=2)
    return cv2.imencode(".jpg", crop[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()
