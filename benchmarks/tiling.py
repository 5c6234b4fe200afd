"""Cropping, against OpenCV's decoding and encoding alone and against dotadevkit, on one core and on two.

RRETINA_TEST_DATA=... python benchmarks/tiling.py
"""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from _timing import best_times, cores, hardware, read_image, real_data, tile_origins
from dotadevkit.ops import DataSplitter

from rretina.datasets.formats.dota import dota_text
from rretina.datasets.load import read_dataset
from rretina.datasets.scenes import Dataset
from rretina.images.io import image_size, write_image
from rretina.structures import Objects
from rretina.tiles.crop import crop_dataset
from rretina.tiles.grid import Tiling

TILING = Tiling(size=800, overlap=200)
PART, PARTS_A_SIDE, SMALL_SCENES, REPEATS = 1000, 4, 12, 3


def new_folder(path: Path) -> Path:
    for kind in ("images", "labelTxt"):
        (path / kind).mkdir(parents=True)
    return path


def write_mosaic(dota: Dataset, folder: Path) -> None:
    """One 4000 px PNG, the size of a large DOTA scene, from parts of real scenes and their labels."""
    large = (scene for scene in dota.scenes if min(image_size(scene.image)) >= PART)
    pixels, parts = np.zeros((PART * PARTS_A_SIDE, PART * PARTS_A_SIDE, 3), np.uint8), []
    for (left, top), scene in zip(tile_origins(*pixels.shape[:2], PART, 0), large, strict=False):
        pixels[top : top + PART, left : left + PART] = read_image(scene.image)[:PART, :PART]
        inside = scene.objects[(scene.objects.polygons < PART).all(axis=(1, 2))]
        parts.append(
            dota_text(Objects(inside.polygons + np.array([left, top]), inside.labels, inside.flags), dota.classes)
        )
    write_image(folder / "images/mosaic.png", pixels)
    (folder / "labelTxt/mosaic.txt").write_text("".join(parts))


def write_scenes(dota: Dataset, folder: Path) -> None:
    for scene in dota.scenes[:SMALL_SCENES]:
        write_image(folder / f"images/{scene.name}.png", read_image(scene.image))
        shutil.copyfile(scene.source, folder / f"labelTxt/{scene.name}.txt")


def bare(data: Path, out: Path) -> None:
    new_folder(out)
    for path in (data / "images").iterdir():
        pixels = cv2.imread(str(path))
        for left, top in tile_origins(pixels.shape[1], pixels.shape[0], TILING.size, TILING.overlap):
            tile = pixels[top : top + TILING.size, left : left + TILING.size]
            cv2.imwrite(str(out / f"images/{path.stem}_{left}_{top}.png"), tile)


def devkit(data: Path, out: Path) -> None:
    new_folder(out)
    splitter = DataSplitter(data, out, gap=TILING.overlap, subsize=TILING.size, padding=False, num_process=1)
    splitter.splitdata(1)
    splitter.pool.terminate()


def ours(data: Path, out: Path) -> None:
    list(crop_dataset(data, out, TILING))


def compare(title: str, data: Path, scratch: Path) -> None:
    def on(count: int, crop: Callable[[Path, Path], None]) -> Callable[[], None]:
        def work() -> None:
            with cores(count):
                crop(data, Path(tempfile.mkdtemp(prefix="out", dir=scratch)))

        return work

    work = {"OpenCV alone": on(1, bare), "dotadevkit": on(1, devkit), "rretina": on(1, ours)}
    seconds = best_times(work | {"rretina, two cores": on(2, ours)}, REPEATS)
    tiles = {len(list(folder.iterdir())) for folder in scratch.glob("out*/images")}
    assert len(tiles) == 1, f"they wrote different numbers of tiles: {tiles}"
    print(f"\n{title}: {tiles.pop()} tiles")
    for name, time in seconds.items():
        print(f"  {name:20}{time:6.2f} s{time / seconds['OpenCV alone']:7.2f}x OpenCV alone")
    print(f"  Two cores are {seconds['rretina'] / seconds['rretina, two cores']:.2f}x as fast as one.")


def main() -> None:
    print(f"{hardware()}. Best of {REPEATS}; the target is 1.2x OpenCV alone, on one core.")
    dota = read_dataset(real_data() / "dota", "train")
    cases = {"One 4000 px PNG": write_mosaic, f"{SMALL_SCENES} DOTA scenes as PNG": write_scenes}
    for title, write in cases.items():
        with tempfile.TemporaryDirectory() as scratch:
            data = new_folder(Path(scratch) / "data")
            write(dota, data)
            compare(title, data, Path(scratch))


if __name__ == "__main__":
    main()
