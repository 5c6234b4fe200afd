"""The six-class scores of models on labelled DOTA scenes, what they find at each size, and how long they take.

    python benchmarks/accuracy.py DATA MODEL... [--score 0.3]

DATA has `images` and `labelTxt`. The models take turns on each scene, and their times are ratios to the first one's.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from _runs import SIX_CLASSES

from rretina import Detector
from rretina.datasets.load import read_dataset
from rretina.evaluation.matching import Matches
from rretina.evaluation.scores import format_fraction
from rretina.evaluation.scoring import MATCH_IOU, evaluate
from rretina.geometry import polygons_to_boxes

LENGTHS = 0, 16, 32, 64, 128, 256, 512, np.inf


def recall_by_length(matches: Matches, score: float) -> list[str]:
    found = np.zeros(len(matches.ignored), bool)
    found[matches.nearest[matches.match(MATCH_IOU)[0] & (matches.scores >= score)]] = True
    counted = ~matches.ignored & np.isin(np.array(matches.classes)[matches.objects.labels], SIX_CLASSES)
    lengths = polygons_to_boxes(matches.objects.polygons)[:, 2]
    bins = {f"{low}-{high} px": counted & (low <= lengths) & (lengths < high) for low, high in pairwise(LENGTHS)}
    return [f"{name}: {found[rows].mean():.0%} of {rows.sum()}" for name, rows in bins.items() if rows.any()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--score", type=float, default=0.3, help="from which an object counts as found")
    args = parser.parse_args()

    truth, detectors = read_dataset(args.data), {model: Detector.load(model) for model in args.models}
    found, seconds = {model: {} for model in detectors}, dict.fromkeys(detectors, 0.0)
    for scene in truth.scenes:
        for model, detector in detectors.items():
            start = time.perf_counter()
            found[model][scene.name] = detector.predict(scene.image)
            seconds[model] += time.perf_counter() - start
    for model in detectors:
        evaluation = evaluate(found[model], truth, SIX_CLASSES)
        scores = evaluation.to_json()
        print(f"{model}: AP50 {scores['map50']:.3f}, AP75 {scores['map75']:.3f}")
        print(f"  {seconds[model]:.0f} s, {seconds[model] / seconds[args.models[0]]:.2f}x")
        for name, row in scores["classes"].items():
            cells = (f"{key} {format_fraction(row.get(key))}" for key in ("ap50", "ap75", "heading_accuracy"))
            print(f"  {name}, {row['objects']} objects: {', '.join(cells)}")
        print(f"  found at {args.score}: {'; '.join(recall_by_length(evaluation.matches, args.score))}", flush=True)


if __name__ == "__main__":
    main()
