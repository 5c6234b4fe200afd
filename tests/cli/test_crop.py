import json
import signal
import subprocess
import sys
import time
from collections import defaultdict

import numpy as np
import pytest
import rasterio
from PIL import Image

from rretina import UserError
from rretina.cli import main
from rretina.tiles.manifest import find_cropped, read_manifest
from tests.predicting import files, write_raster
from tests.samples import CLEAN, dota_folder, read_image, write


def crop(*words):
    return main(["crop", *map(str, words)])


def rows_of(path):
    rows = [line.split() for line in path.read_text().splitlines() if ":" not in line]
    return [(np.array(row[:8], float).reshape(4, 2), row[8], row[9]) for row in rows]


def assert_every_object_comes_back(source, out):
    """Uses the files alone. Each object must train in some tile at each scale, and no tile may hold another."""
    found = defaultdict(list)
    for tile in json.loads((out / "manifest.json").read_text())["tiles"]:
        for corners, *rest in rows_of(out / "labelTxt" / f"{tile['name']}.txt"):
            mapped = (corners + np.array([tile["left"], tile["top"]])) / tile["scale"]
            found[tile["scene"], tile["scale"]].append((mapped, *rest))
    assert {scene for scene, _ in found} == {path.stem for path in (source / "labelTxt").iterdir()}
    for (scene, _), views in found.items():
        ours, theirs = (
            [np.array(column) for column in zip(*rows, strict=True)]
            for rows in (views, rows_of(source / "labelTxt" / f"{scene}.txt"))
        )
        same = (np.abs(ours[0][:, None] - theirs[0]).max(axis=(2, 3)) <= 0.01) & (ours[1][:, None] == theirs[1])
        assert same.any(axis=1).all() and (same & (ours[2][:, None] == theirs[2])).any(axis=0).all(), scene


def test_tiles_labels_and_manifest(tmp_path):
    data, out = write(tmp_path / "data", {"images/a__1.png": (601, 520), "labelTxt/a__1.txt": CLEAN}), tmp_path / "out"
    assert crop(data, out, "--size", 300, "--overlap", 50, "--scales", 1, 0.37) == 0
    assert_every_object_comes_back(data, out)
    scene, tiles = np.asarray(Image.open(data / "images/a__1.png")), read_manifest(out).tiles
    assert [tile.name for tile in tiles[-2:]] == ["a__1__1__301___220", "a__1__0.37__0___0"]
    assert Image.open(tiles[-1].path).size == (222, 192)
    for tile in tiles[:-1]:
        assert np.array_equal(Image.open(tile.path), scene[tile.top : tile.top + 300, tile.left : tile.left + 300])


def test_images_with_no_labels_as_jpeg(tmp_path):
    write(tmp_path, {"data/a.png": (1, 1), "data/b.bmp": (801, 9)})
    assert crop(tmp_path / "data", tmp_path / "out", "--format", "jpeg", "--scales", 1, 0.01) == 0
    sizes = {path.name: Image.open(path).size for path in (tmp_path / "out/images").iterdir()}
    assert sizes.pop("b__1__0___0.jpg") == sizes.pop("b__1__1___0.jpg") == (800, 9)
    assert sizes == {"a__1__0___0.jpg": (1, 1), "a__0.01__0___0.jpg": (1, 1), "b__0.01__0___0.jpg": (8, 1)}
    assert not (tmp_path / "out/labelTxt").exists()


def test_nothing_of_the_users_is_overwritten_or_mixed(tmp_path, capsys):
    data, other = dota_folder(tmp_path / "data", {"": 1}), write(tmp_path / "other", {"z.png": (9, 9)})
    assert crop(data, tmp_path / "out") == 0
    refused = {
        "holds other files": (data, other),
        "lies in the data directory": (data, data / "tiles"),
        "other settings": (data, tmp_path / "out", "--size", 600),
        "tiles of other scenes": (other, tmp_path / "out"),
        "below the tile size": (data, tmp_path / "new", "--size", 200),
    }
    for message, words in refused.items():
        assert crop(*words) == 2 and message in capsys.readouterr().err
    assert [path.name for path in other.iterdir()] == ["z.png"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_crop_resumes(tmp_path, capsys, stop):
    data, out = dota_folder(tmp_path / "data", {"": 12}, size=(500, 500)), tmp_path / "out"
    words = [str(data), str(out), "--size", "200", "--overlap", "120"]
    process = subprocess.Popen([sys.executable, "-m", "rretina", "crop", *words])
    while process.poll() is None and not ((out / ".journal").exists() and (out / ".journal").stat().st_size):
        time.sleep(0.002)
    process.send_signal(stop)
    assert process.wait(60) != 0 and not (out / "manifest.json").exists()
    for path in (out / "images").glob("[!.]*"):
        Image.open(path).load()
    assert crop(*words) == 0 and "already cut" in capsys.readouterr().out
    assert len(list((out / "images").iterdir())) == 12 * 25
    assert_every_object_comes_back(data, out)


@pytest.mark.slow
def test_real_dota_objects_come_back_within_a_hundredth_of_a_pixel(real_data, tmp_path):
    assert crop(real_data / "dota", tmp_path, "--format", "jpeg") == 0
    for split in ("train", "val"):
        assert_every_object_comes_back(real_data / "dota" / split, tmp_path / split)


def test_a_rerun_updates_its_own_labels_and_keeps_edited_ones(tmp_path, capsys):
    data, out = dota_folder(tmp_path / "data", {"train": 2}), tmp_path / "out"
    edited, untouched = (out / f"train/labelTxt/train{index}__1__0___0.txt" for index in range(2))
    assert crop(data, out) == 0
    edited.write_text("")
    assert crop(data, out) == 0 and "Kept 1 edited label file" in capsys.readouterr().err
    for path in (data / "train/labelTxt").iterdir():
        path.write_text(path.read_text().replace("ship", "plane"))
    assert crop(data, out) == 0 and "without any change" in capsys.readouterr().err
    assert edited.read_text() == "" and "plane" in untouched.read_text()
    edited.unlink()
    assert crop(data, out) == 0 and "plane" in edited.read_text()


def test_crop_with_overwrite_replaces_edits_and_other_tiles_but_no_other_file(tmp_path):
    data, out = dota_folder(tmp_path / "data", {"": 1}, size=(300, 300)), tmp_path / "out"
    assert crop(data, out, "--size", 200, "--overlap", 50) == crop(data, tmp_path / "fresh") == 0
    (out / "images/notes.txt").write_text("mine")
    for _ in range(2):
        min(out.glob("labelTxt/*")).write_text("")
        assert crop(data, out, "--overwrite") == 0
        assert files(out) == files(tmp_path / "fresh") | {"images/notes.txt": b"mine"}


def test_crop_detects_an_edit_that_keeps_the_file_size(tmp_path, capsys):
    data, out = dota_folder(tmp_path / "data", {"": 1}), tmp_path / "out"
    assert crop(data, out) == 0
    original, path = files(out), min(out.glob("images/*"))
    size = path.stat().st_size
    Image.new("RGB", (96, 64)).save(path)
    path.write_bytes(path.read_bytes().ljust(size, b"\0"))
    assert crop(data, out) == 2 and "1 edited tile" in capsys.readouterr().err
    assert crop(data, out, "--overwrite") == 0 and files(out) == original


def test_crop_cuts_a_scene_again_after_its_sidecars_change(tmp_path):
    image, pixels = tmp_path / "data/a.tif", np.full((64, 96, 3), 50, np.uint8)
    image.parent.mkdir()
    write_raster(image, pixels)
    mask = np.full((64, 96), 255, np.uint8)
    for column_count in 0, 10, 20:
        mask[:, :column_count] = 0
        # The mask is made beside a copy, so that the image file stays as it is.
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
            rasterio.open(write_raster(tmp_path / "b.tif", pixels), "r+") as copy,
        ):
            copy.write_mask(mask)
        (tmp_path / "b.tif.msk").replace(f"{image}.msk")
        assert crop(image.parent, tmp_path / "out") == 0
        assert (read_image(min(tmp_path.glob("out/images/*")))[0, :, 0] != 50).sum() == column_count


def test_a_manifest_saved_again_with_sorted_keys_still_marks_a_crop(tmp_path):
    assert crop(dota_folder(tmp_path / "data", {"": 1}), tmp_path / "out") == 0
    path = tmp_path / "out/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True), "utf-16")
    (tmp_path / "out/.crop.json").unlink()
    assert find_cropped(tmp_path / "out") == {"": tmp_path / "out"}
    path.write_text(path.read_text("utf-16").replace('"overlap": 200', '"overlap": 900'))
    with pytest.raises(UserError, match=r"manifest.json: .*below the tile size"):
        read_manifest(tmp_path / "out")


@pytest.mark.parametrize("words", [("--overlap", 799), ("--size", 32, "--overlap", 0)])
def test_an_absurd_number_of_tiles_is_refused_and_the_folder_stays_free(tmp_path, capsys, words):
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 0)}
    (tmp_path / "data").mkdir()
    with rasterio.open(
        tmp_path / "data/a.tif", "w", "GTiff", 20_000, 20_000, 1, dtype="uint8", sparse_ok=True, **place
    ):
        pass
    assert crop(tmp_path / "data", tmp_path / "out", *words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "the limit for one scene is 250,000" in line and not (tmp_path / "out").exists()
