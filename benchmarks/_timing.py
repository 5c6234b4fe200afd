"""What the benchmarks share: interleaved timing, core pinning and the data folder."""

import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

from rretina.images.io import write_image
from rretina.tiles.grid import Tiling

_CELL_SIDE = 500


def best_times(work: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The best seconds of each piece of work. They take turns, so that a busy spell hits all alike.

    BENCH_CPU_TIME=1 counts CPU time instead, for tuning one-core code on a busy machine.
    """
    clock = time.process_time if os.environ.get("BENCH_CPU_TIME") else time.perf_counter
    best = dict.fromkeys(work, float("inf"))
    for _ in range(repeats):
        for name, function in work.items():
            start = clock()
            function()
            best[name] = min(best[name], clock() - start)
    return best


@contextmanager
def cores(count: int) -> Iterator[None]:
    """Hold every thread of this process, and the processes that it starts, to `count` cores (Linux only)."""

    def pin(allowed: set[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), allowed)

    before = os.sched_getaffinity(0)
    pin(set(sorted(before)[:count]))
    try:
        yield
    finally:
        pin(before)


def real_data() -> Path:
    if not os.environ.get("RRETINA_TEST_DATA"):
        raise SystemExit("Set RRETINA_TEST_DATA to the folder of real data that docs/architecture.md describes.")
    return Path(os.environ["RRETINA_TEST_DATA"])


def read_image(path: Path) -> np.ndarray:
    """uint8 RGB [H,W,3]."""
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def write_mosaic(directory: Path, side: int) -> Path:
    """A JPEG of the corners of real scenes, which repeat when they run out."""
    scenes = map(read_image, sorted((real_data() / "dota" / "val" / "images").iterdir()))
    parts = cycle(scene[:_CELL_SIDE, :_CELL_SIDE] for scene in scenes if min(scene.shape[:2]) >= _CELL_SIDE)
    cells, path = range(side // _CELL_SIDE), directory / f"mosaic{side}.jpg"
    write_image(path, np.vstack([np.hstack([next(parts) for _ in cells]) for _ in cells]))
    return path


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}"


def tile_origins(width: int, height: int, size: int, overlap: int) -> np.ndarray:
    """(left, top) of each tile, int [T,2]."""
    return np.array([(window.left, window.top) for window in Tiling(size, overlap).windows(width, height)])
