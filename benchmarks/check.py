"""`rretina check` on a data set of DOTA-v2.0's counts, and its growth on awkward input.

python benchmarks/check.py [size] [growth]

Images are 64 px, so that the time is that of finding, reading and checking the labels: decoding would hide it.
"""

import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from _timing import best_times, hardware
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from rretina.config import DOTA_CLASSES
from rretina.datasets.formats.dota import dota_text
from rretina.geometry import boxes_to_polygons
from rretina.structures import Objects

SCENES, OBJECTS, SIDE, REPEATS = 11_268, 1_793_658, 64, 3
CORNERS = "10 10 40 10 40 20 10 20"


def write(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def png(seed: int, padding: int = 0) -> bytes:
    """`padding` makes lengths differ, as real files' do."""
    file, comment = io.BytesIO(), PngInfo()
    comment.add_text("Comment", " " * padding)
    pixels = np.random.default_rng(seed).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    Image.fromarray(pixels).save(file, "PNG", pnginfo=comment, compress_level=0)
    return file.getvalue()


def write_large(root: Path) -> None:
    """As in DOTA, a few scenes hold thousands of objects."""
    random = np.random.default_rng(0)
    weights = random.lognormal(0, 1.5, SCENES)
    for index, count in enumerate(random.multinomial(OBJECTS, weights / weights.sum())):
        boxes = random.uniform((0, 0, 4, 4, -1.5), (SIDE, SIDE, 30, 12, 1.5), (count, 5))
        labels, flags = random.integers(0, len(DOTA_CLASSES), count), random.random(count) < 0.05
        objects = Objects(boxes_to_polygons(boxes).round(1), labels.astype(np.int32), flags.astype(np.int8))
        split = root / ("train" if index % 4 else "val")
        write(split / f"images/P{index:05d}.png", png(index, padding=index))
        write(split / f"labelTxt/P{index:05d}.txt", f"imagesource:GF\ngsd:0.8\n{dota_text(objects, DOTA_CLASSES)}")


def write_same_names(root: Path, count: int) -> None:
    for index in range(count):
        write(root / f"clip{index}/0001.png", png(index))
        write(root / f"clip{index}/0001.txt", f"{CORNERS} ship 0\n")


def write_bad_lines(root: Path, count: int) -> None:
    write(root / "a.png", png(0))
    write(root / "a.txt", "".join(f"{CORNERS} ship {index + 3}\n" for index in range(count)))


def check(root: Path, *flags: str | Path) -> None:
    """As a user runs it: in a new process, printing everything."""
    command = [sys.executable, "-m", "rretina", "check", root, *flags]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if done.returncode not in (0, 2) or not done.stdout:
        raise SystemExit(done.stderr)


def size(folder: Path) -> None:
    write_large(root := folder / "large")
    seconds = best_times({"check": partial(check, root, "--json", folder / "report.json")}, REPEATS)["check"]
    report = json.loads((folder / "report.json").read_text())
    assert (report["images"], report["objects"], report["errors"]) == (SCENES, OBJECTS, [])
    print(f"{SCENES:,} scenes, {OBJECTS:,} objects: {seconds:.1f} s")


def growth(folder: Path) -> None:
    kinds: dict[str, tuple[Callable[[Path, int], None], int]] = {
        "images of one name": (write_same_names, 2_000),
        "distinct bad lines": (write_bad_lines, 20_000),
    }
    for kind, (write_data, count) in kinds.items():
        roots = {f"{each:,}": folder / f"{kind} {each}" for each in (count, 10 * count)}
        for root, each in zip(roots.values(), (count, 10 * count), strict=True):
            write_data(root, each)
        seconds = best_times({name: partial(check, root) for name, root in roots.items()}, REPEATS)
        small, large = seconds.values()
        print(f"{kind}: {' and '.join(roots)} take {small:.1f} and {large:.1f} s, {large / small:.1f} times as long")


if __name__ == "__main__":
    print(hardware())
    for part in (size, growth):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as temporary:
                part(Path(temporary))
