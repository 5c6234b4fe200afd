"""Geometry against powerboxes, side by side on one core; then threads, the portable back end, real tiles and scaling.

python benchmarks/geometry.py POWERBOXES_PYTHON

That is the interpreter of an environment with powerboxes. It needs Linux. Real tiles need RRETINA_TEST_DATA.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from _timing import best_times, cores, hardware, real_data, tile_origins

import rretina
from rretina import geometry
from rretina.datasets.load import read_dataset
from rretina.geometry.backend import describe_backend
from rretina.geometry.polygons import visible_fraction

ROTATED = rretina.load_config("res50_dota_rotated_anchors")
ATSS = rretina.load_config("res50_dota").updated({"assigner.method": "atss"})
TILE = 800
NMS_IOU = 0.1

Work = Callable[[], object]


def scattered(count: int, extent: float = TILE, sides: tuple[float, float] = (10, 100), seed: int = 0) -> np.ndarray:
    low, high = (0, 0, sides[0], sides[0], -np.pi / 2), (extent, extent, sides[1], sides[1], np.pi / 2)
    return np.random.default_rng(seed).uniform(low, high, (count, 5))


def overlapping(seed: int) -> np.ndarray:
    return scattered(1000, extent=20, sides=(40, 100), seed=seed)


def detections(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten jittered boxes an object, as dense as 100,000 in a 4000 px scene."""
    random = np.random.default_rng(0)
    objects = scattered(count // 10, extent=4000 * (count / 100_000) ** 0.5, sides=(10, 60))
    boxes = np.repeat(objects, 10, axis=0) + random.normal(0, (2, 2, 1, 1, 0.05), (count, 5))
    return random.permutation(boxes), random.random(count)


def in_degrees(boxes: np.ndarray) -> np.ndarray:
    return boxes * np.array([1, 1, 1, 1, 180 / np.pi])


def assignment(assigner: rretina.TargetAssigner, boxes: np.ndarray) -> Work:
    return partial(assigner, boxes, np.zeros(len(boxes), int))


def workloads() -> Iterator[tuple[str, int, Callable[[str], Work], tuple[Any, ...]]]:
    """A name, the ratio to reach, our work for a back end, and the function of run_powerboxes.py with its arguments."""
    objects, anchors = scattered(100), in_degrees(rretina.TargetAssigner(ROTATED).anchors)
    yield (
        f"Assignment, {len(anchors):,} anchors x 100 objects",
        100,
        lambda backend: assignment(rretina.TargetAssigner(ROTATED, backend), objects),
        ("find_best_objects", anchors, in_degrees(objects)),
    )
    for name, goal, a, b in (
        ("IoU, 1000 x 1000, all overlapping", 5, overlapping(0), overlapping(1)),
        ("IoU, 2000 x 2000, scattered", 2, scattered(2000), scattered(2000, seed=1)),
    ):
        peer_call = "compute_iou_distances", in_degrees(a), in_degrees(b)
        yield name, goal, lambda backend, a=a, b=b: partial(geometry.iou, a, b, backend), peer_call
    boxes, scores = detections(100_000)
    ours = lambda backend: partial(geometry.nms, boxes, scores, NMS_IOU, None, backend)  # noqa: E731
    yield "NMS, 100,000 boxes", 3, ours, ("run_nms", in_degrees(boxes), scores, NMS_IOU)


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def table(title: str, header: tuple[str, ...], rows: Iterator[tuple[str, ...]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def against_the_peer(python: str) -> Iterator[tuple[str, ...]]:
    command = [python, Path(__file__).with_name("originals") / "run_powerboxes.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as directory, subprocess.Popen(command, **pipes) as peer:

        def call_peer(function: str, path: str) -> None:
            print(json.dumps([function, path]), file=peer.stdin, flush=True)
            assert peer.stdout.readline(), "The powerboxes process has exited."

        for index, (name, goal, ours, (function, *arguments)) in enumerate(workloads()):
            np.savez(path := f"{directory}/{index}.npz", *arguments)
            call_peer(function, path)
            if function == "compute_iou_distances":
                agreeing = np.isclose(ours("native")(), 1 - np.load(f"{path}.npy"), rtol=0, atol=1e-4).mean()
                assert agreeing > 0.99, f"The peer computes something else: only {agreeing:.1%} of IoUs agree."
            work = {"ours": ours("native"), "peer": partial(call_peer, function, path)}
            times = best_times(work, repeats=3 if goal == 100 else 7)
            yield name, ms(times["ours"]), ms(times["peer"]), f"{times['peer'] / times['ours']:.1f}x", f"{goal}x"


def two_threads() -> Iterator[tuple[str, ...]]:
    def on(count: int, work: Work) -> None:
        with cores(count):
            work()

    for name, _, ours, _ in workloads():
        if name.startswith("IoU"):
            times = best_times({str(count): partial(on, count, ours("native")) for count in (1, 2)}, repeats=15)
            yield name, ms(times["1"]), ms(times["2"]), f"{times['1'] / times['2']:.2f}x"


def portable_back_end() -> Iterator[tuple[str, ...]]:
    atss = "Assignment, ATSS, 13,343 anchors x 100 objects"
    works = {name: ours for name, _, ours, _ in workloads()}
    works[atss] = lambda backend: assignment(rretina.TargetAssigner(ATSS, backend), scattered(100))
    for name, ours in works.items():  # The best of two leaves out the first call's tracing.
        times = best_times({backend: ours(backend) for backend in ("native", "portable")}, repeats=2)
        yield name, ms(times["native"]), ms(times["portable"]), f"{times['portable'] / times['native']:.0f}x"


def real_tiles() -> Iterator[tuple[str, ...]]:
    """The labelled part of each training scene, in tiles; objects less than 70% visible are ignore regions."""
    tiles = []
    for scene in read_dataset(real_data() / "dota", split="train").scenes:
        polygons = scene.objects.polygons
        width, height = np.ceil(polygons.max(axis=(0, 1), initial=1)).astype(int)
        for left, top in tile_origins(width, height, TILE, 200):
            shares = visible_fraction(polygons, left, top, left + TILE, top + TILE)
            if shares.any():
                boxes = geometry.polygons_to_boxes(polygons[shares > 0] - (left, top))
                tiles.append((boxes, np.zeros(len(boxes), int), shares[shares > 0] < 0.7))
    sizes = [len(boxes) for boxes, _, _ in tiles]
    described = f"{len(tiles)}, with a mean of {np.mean(sizes):.0f} objects and at most {max(sizes)}"
    for cfg in (ATSS, ROTATED):
        assigner = rretina.TargetAssigner(cfg)
        times = list(best_times({str(i): partial(assigner, *tile) for i, tile in enumerate(tiles)}, repeats=2).values())
        unmatched = sum(assigner(*tile).unmatched for tile in tiles)
        yield cfg.name, described, ms(np.median(times)), ms(np.mean(times)), ms(max(times)), str(unmatched)


def scaling() -> Iterator[tuple[str, ...]]:
    def objects(cfg: rretina.Config, count: int, giant: bool) -> Work:
        boxes = scattered(count)
        if giant:
            boxes[0] = TILE / 2, TILE / 2, TILE, TILE, 0.1
        return assignment(rretina.TargetAssigner(cfg), boxes)

    def suppression(count: int, giant: bool) -> Work:
        boxes, scores = detections(count)
        if giant:
            side = boxes[:, 0].max()
            boxes[0], scores[0] = (side / 2, side / 2, side, side, 0.1), 1
        return partial(geometry.nms, boxes, scores, NMS_IOU)

    for name, make, count in (
        ("Assignment, max-IoU", partial(objects, ROTATED), 200),
        ("Assignment, ATSS", partial(objects, ATSS), 200),
        ("NMS", suppression, 10_000),
    ):
        for giant in (False, True):
            times = best_times({"few": make(count, giant), "many": make(10 * count, giant)}, repeats=5)
            label = f"{name}, {count:,} and {10 * count:,} boxes{', one scene-sized' if giant else ''}"
            yield label, ms(times["few"]), ms(times["many"]), f"{times['many'] / times['few']:.1f}x"


def extra_megabytes(cfg: rretina.Config) -> float:
    """How far one assignment of 2,000 objects lifts a fresh process's peak memory, its result included."""

    def megabytes(field: str) -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    work = assignment(rretina.TargetAssigner(cfg), scattered(2000))
    before = megabytes("VmRSS")
    work()
    return megabytes("VmHWM") - before


def memory() -> Iterator[tuple[str, ...]]:
    for cfg in (ATSS, ROTATED):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield cfg.name, f"{pool.apply(extra_megabytes, (cfg,)):.1f} MB"


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    print(f"{hardware()}; {describe_backend()}")
    table("Threads", ("Work", "One core", "Two cores", "Gain"), two_threads())
    with cores(1):
        table("One core", ("Work", "rretina", "powerboxes", "Ratio", "Goal"), against_the_peer(sys.argv[1]))
        table("Ten times the boxes", ("Work", "Few", "Many", "Ratio"), scaling())
        table("Assignment of 2,000 objects", ("Config", "Extra peak memory"), memory())
        if os.environ.get("RRETINA_TEST_DATA"):
            table("Real DOTA tiles", ("Config", "Tiles", "Median", "Mean", "Slowest", "Unmatched"), real_tiles())
        else:
            print("\nSet RRETINA_TEST_DATA to time real tiles too.")
        table("The portable back end", ("Work", "Native", "Portable", "Slower by"), portable_back_end())


if __name__ == "__main__":
    main()
