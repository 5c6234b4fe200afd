"""The seam rule against plain NMS, on the same tile detections of labelled scenes that the model did not train on.

    python benchmarks/seams.py RUN DATA [--split NAME] [--score 0.3]

A seam object is one that an inner tile edge crosses. Among detections of at least --score, a double is a second box
that matches such an object, and a fragment is a box that lies mostly on one and matches nothing. mAP counts all scores.
"""

import argparse
from pathlib import Path

import numpy as np

from rretina import Detector
from rretina._log import track
from rretina.datasets.load import read_dataset
from rretina.datasets.scenes import Scene
from rretina.evaluation.matching import Matches
from rretina.evaluation.scores import format_fraction
from rretina.evaluation.scoring import MATCH_IOU, evaluate
from rretina.geometry.polygons import polygon_areas, visible_fraction
from rretina.images.io import open_scene
from rretina.tiles.grid import Tiling
from rretina.tiles.merge import View, merge_views
from rretina.tiles.placement import Placement, views_by_scene


def predict_tiles(detector: Detector, scene: Scene) -> tuple[list[View], tuple[int, int]]:
    """What each tile shows, and the scene's size."""
    data = detector.config.data
    with open_scene(scene.image, data.radiometry) as image:
        size = image.width, image.height
        windows = list(Tiling(data.tile_size, data.tile_overlap, tuple(data.scales)).windows(*size))
        found = detector.predict((image.scaled_window(*window) for window in windows), scales=[1.0])
    places = {str(window): Placement(scene.name, *window[:3], window[3:]) for window in windows}
    return views_by_scene(
        {name: tile.candidates for name, tile in zip(places, found, strict=True)}, places, data.tile_size
    )[scene.name], size


def crossed_by_a_seam(scene: Scene, views: list[View], size: tuple[int, int]) -> np.ndarray:
    """[M] the objects of which some tile shows a part only."""
    polygons = scene.objects.polygons
    in_scene = visible_fraction(polygons, 0, 0, *size)
    shares = np.array([visible_fraction(polygons, *view.window) for view in views])
    return ((shares > 0.01) & (shares < in_scene - 0.01)).any(axis=0)


def count_errors(matches: Matches, at_seam: np.ndarray, score: float) -> tuple[int, int, int, int]:
    """Doubles, fragments and misses at seams, and misses elsewhere."""
    true_positives, false_positives = (outcome & (matches.scores >= score) for outcome in matches.match(MATCH_IOU))
    missed = ~matches.ignored
    missed[matches.nearest[true_positives]] = False
    rows = np.flatnonzero(false_positives & (matches.nearest >= 0))
    rows = rows[at_seam[matches.nearest[rows]]]
    iou, areas = matches.nearest_iou[rows], polygon_areas(matches.found.polygons[rows])
    shared = iou / (1 + iou) * (areas + polygon_areas(matches.objects.polygons[matches.nearest[rows]]))
    doubles, fragments = iou > MATCH_IOU, (iou <= MATCH_IOU) & (shared > areas / 2)
    return doubles.sum(), fragments.sum(), (missed & at_seam).sum(), (missed & ~at_seam).sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split")
    parser.add_argument("--score", type=float, default=0.3)
    args = parser.parse_args()

    detector = Detector.load(args.run, settings={"predict.coarse_scales": None})
    truth = read_dataset(args.data, split=args.split)
    seen = {scene.name: predict_tiles(detector, scene) for scene in track(truth.scenes, "Scenes", len(truth.scenes))}
    at_seam = np.concatenate([crossed_by_a_seam(scene, *seen[scene.name]) for scene in truth.scenes])
    tiles = sum(len(views) for views, _ in seen.values())
    print(f"{len(seen)} scenes, {tiles} tiles, {len(at_seam)} objects, {at_seam.sum()} of them at seams")

    row = "{:<10}{:>9}{:>11}{:>13}{:>14}{:>8}{:>10}".format
    print(row("", "doubles", "fragments", "seam misses", "other misses", "mAP50", "mAP50:95"))
    iou = detector.config.predict.merge_iou
    for name, seams in ("seam rule", True), ("plain NMS", False):
        evaluation = evaluate({scene: merge_views(*seen[scene], iou, seams) for scene in seen}, truth)
        means = (format_fraction(evaluation.to_json()[key]) for key in ("map50", "map50_95"))
        print(row(name, *count_errors(evaluation.matches, at_seam, args.score), *means))


if __name__ == "__main__":
    main()
