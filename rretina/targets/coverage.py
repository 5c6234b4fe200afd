"""How well a config's anchors cover each class, found by assigning real tiles."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from rretina.config import Config
from rretina.geometry import boxes_to_polygons, polygons_to_boxes
from rretina.geometry.polygons import paired_polygon_iou
from rretina.structures import Objects
from rretina.targets.assigner import TargetAssigner


def anchor_coverage(tiles: Iterable[Objects], classes: Sequence[str], config: Config) -> dict[str, dict[str, float]]:
    """For each class, statistics of the anchors that its objects in `tiles` get, before augmentation."""
    if not classes:
        return {}
    assigner = TargetAssigner(config.updated({"data.classes": classes}))
    found = defaultdict(list)
    for objects in tiles:
        boxes = polygons_to_boxes(objects.polygons)
        matches = np.asarray(assigner(boxes, objects.labels).matches)
        positives = np.flatnonzero(matches >= 0)
        rows, best = matches[positives], np.zeros(len(objects))
        overlaps = paired_polygon_iou(boxes_to_polygons(assigner.anchors[positives]), boxes_to_polygons(boxes[rows]))
        np.maximum.at(best, rows, overlaps)
        for label, count, iou in zip(objects.labels, np.bincount(rows, minlength=len(objects)), best, strict=True):
            found[int(label)].append((count, iou))
    coverage = {}
    for label in sorted(found):
        counts, ious = np.array(found[label]).T
        coverage[classes[label]] = {
            "objects": len(counts),
            "median_anchors": float(np.median(counts)),
            "median_best_iou": float(np.median(ious)),
            "share_above_threshold": float((ious >= config.assigner.positive_iou).mean()),
            "without_anchor": int((counts == 0).sum()),
        }
    return coverage
