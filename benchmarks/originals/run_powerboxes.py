"""The powerboxes side of benchmarks/geometry.py. It has no wheel for Python 3.14, so it runs in its own environment.

Each line of standard input names a function below and the .npz file of its arguments. The result is saved beside that
file on the first call only, so that later calls time nothing but powerboxes.
"""

import json
import sys

import numpy as np
import powerboxes


def find_best_objects(anchors: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Less work than our assignment: no thresholds, ties or best-anchor rule."""
    chunks = (anchors[start : start + 20_000] for start in range(0, len(anchors), 20_000))
    return np.concatenate([powerboxes.rotated_iou_distance(chunk, boxes).argmin(axis=1) for chunk in chunks])


def compute_iou_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return powerboxes.rotated_iou_distance(first, second)


def run_nms(boxes: np.ndarray, scores: np.ndarray, iou_threshold: np.ndarray) -> np.ndarray:
    return powerboxes.rtree_rotated_nms(boxes, scores, float(iou_threshold), 0.0)


if __name__ == "__main__":
    arguments = {}
    for line in sys.stdin:
        name, path = json.loads(line)
        if path in arguments:
            globals()[name](*arguments[path])
        else:
            arguments[path] = list(np.load(path).values())
            np.save(f"{path}.npy", globals()[name](*arguments[path]))
        print(flush=True)
