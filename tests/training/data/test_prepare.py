import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rretina import Config, UserError
from rretina.tiles.crop import crop_dataset
from rretina.tiles.files import read_tile
from rretina.tiles.grid import Tiling
from rretina.training.data.prepare import prepare_training_data
from rretina.training.data.resolution import scene_scales
from tests.rasters import write_raster
from tests.samples import SHIP, dota_folder, listed, noise, read_image, write

TILING = Tiling(64, 16)
TWO = SHIP + "50 30 90 30 90 50 50 50 plane 1\n"


def prepare(root, seed=0, **settings):
    data = {"root": str(root), "tile_size": 64, "tile_overlap": 16, "cache": str(root.parent / "cache")} | settings
    return prepare_training_data(Config(data=data).data, seed)


def scenes_of(data):
    return {tile.scene for tile in data.tiles}, data.val and {scene.name for scene in data.val.scenes}


def times(data):
    return {tile.name: tile.path.stat().st_mtime_ns for tile in data.tiles}


@pytest.fixture
def root(tmp_path):
    return dota_folder(tmp_path / "data", {"train": 2, "val": 1, "test": 1}, labels=TWO)


def test_tiles_are_cut_outside_the_data_and_validation_is_on_whole_scenes(root):
    before = sorted(root.rglob("*"))
    data = prepare(root)
    assert scenes_of(data) == ({"train0", "train1"}, {"val0"}) and data.classes == ("plane", "ship")
    assert data.val.scenes[0].image == root / "val/images/val0.png" and sorted(root.rglob("*")) == before
    for tile in data.tiles:
        scene = read_image(root / f"train/images/{tile.scene}.png")
        assert np.array_equal(read_tile(tile.path), scene[:, tile.left : tile.left + 64])


def test_only_what_changed_is_cut_again(root):
    first = prepare(root)
    cut = times(first)
    os.utime(root / "train/images/train0.png", (1, 1))
    assert prepare(root).fingerprint == first.fingerprint and times(first) == cut

    write(root, {"train/labelTxt/train0.txt": SHIP})
    relabelled = prepare(root)
    assert relabelled.fingerprint != first.fingerprint and times(relabelled) == cut

    write(root, {"train/images/train1.png": (96, 64)})
    repainted = prepare(root)
    assert repainted.fingerprint != relabelled.fingerprint
    assert {name[:6] for name, time in times(repainted).items() if time != cut[name]} == {"train1"}
    assert prepare(root, tile_format="jpeg").tiles[0].path.parent != first.tiles[0].path.parent


def test_a_copy_has_the_same_fingerprint(root):
    assert prepare(shutil.copytree(root, root.parent / "copy")).fingerprint == prepare(root).fingerprint


def test_lost_and_truncated_tiles_are_made_again(root):
    tiles = prepare(root).tiles
    expected = [tile.path.read_bytes() for tile in tiles]
    tiles[0].path.unlink()
    tiles[-1].path.write_bytes(expected[-1][:100])
    assert [tile.path.read_bytes() for tile in prepare(root).tiles] == expected


def test_splits_as_asked(root):
    assert scenes_of(prepare(root, train_split="train,val")) == ({"train0", "train1", "val0"}, None)
    assert scenes_of(prepare(root, val_split="test"))[1] == {"test0"}
    assert prepare(root, val_split="none").val is None
    for settings, message in (({"val_split": "vall"}, "Did you mean 'val'"), ({"val_split": 2}, "below 1")):
        with pytest.raises(UserError, match=message):
            prepare(root, **settings)


def test_test_is_not_used_unasked(root):
    shutil.rmtree(root / "val")
    train, val = scenes_of(prepare(root))
    assert len(val) == 1 and train | val == {"train0", "train1"}


def test_a_flat_folder_holds_out_a_seeded_share_and_keeps_a_scenes_tiles_together(tmp_path):
    names = [f"P{scene}__1024__{left}___0" for scene in range(10) for left in (0, 824)]
    root = write(tmp_path / "data", {f"{n}.{kind}": v for n in names for kind, v in (("png", (48, 32)), ("txt", SHIP))})
    held = [scenes_of(prepare(root, seed, val_split=0.2))[1] for seed in (0, 0, 1)]
    assert held[0] == held[1] != held[2]
    assert len(held[0]) == 4 and len({name[:2] for name in held[0]}) == 2


def test_warnings_about_useless_objects_and_leaks(root, caplog):
    write(root, {"train/labelTxt/train0.txt": TWO + SHIP + "5 5 5 5 5 5 5 5 ship\n"})
    shutil.copy(root / "train/images/train1.png", root / "val/images/val0.png")
    assert len(prepare(root).tiles[0].objects) == 2
    printed = caplog.text
    for expected in ("1 duplicate object", "1 zero-area object", "1 scene in both train and val: val0"):
        assert expected in printed


@pytest.mark.parametrize("name", ["train/images/train1.png", "val/images/val0.png"])
def test_a_truncated_scene_stops_training_before_it_starts(root, name):
    (root / name).write_bytes((root / name).read_bytes()[:500])
    with pytest.raises(UserError, match=f"{name}: the image is damaged or truncated"):
        prepare(root)


def test_with_no_data_the_expected_folders_are_named(tmp_path):
    write(tmp_path, {"empty/README.md": "Put DOTA here."})
    for root in (tmp_path / "empty", tmp_path / "missing"):
        with pytest.raises(UserError) as error:
            prepare(root)
        assert all(str(root / name) in str(error.value) for name in ("train/images", "val/labelTxt"))


def test_free_space_is_checked_first(root, monkeypatch):
    usage = shutil.disk_usage(root)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(UserError, match="GB free"):
        prepare(root)
    assert not list((root.parent / "cache").rglob("*.zst"))


@pytest.mark.slow
def test_of_two_processes_one_builds_the_cache(tmp_path):
    root = dota_folder(tmp_path / "data", {"train": 8}, size=(900, 900))
    script = """if True:
        import sys
        from rretina.config import DataConfig
        from rretina.training.data.prepare import prepare_training_data
        print(flush=True), input()
        print(prepare_training_data(DataConfig(root=sys.argv[1]), 0).summary)"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    workers = [subprocess.Popen([sys.executable, "-c", script, root], **pipes) for _ in range(2)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write("\n")
    outputs = [worker.communicate()[0] for worker in workers]
    assert sorted(("cut into" in text, "reused from" in text) for text in outputs) == [(False, True), (True, False)]


@pytest.fixture
def cropped(root):
    list(crop_dataset(root, root.parent / "tiles", TILING))
    return root.parent / "tiles"


@pytest.mark.parametrize("settings", [{}, {"classes": ["Ship"], "skip_other_classes": True}, {"val_split": 0.5}])
def test_a_cropped_folder_trains_as_its_scenes_do(root, cropped, settings):
    ours, raw = prepare(cropped, **settings), prepare(root, **settings)
    assert ours.fingerprint == raw.fingerprint and ours.tiles[0].path.is_relative_to(cropped)
    assert [tile.best_view.tolist() for tile in ours.tiles] == [tile.best_view.tolist() for tile in raw.tiles]
    (found,), (expected,) = ours.val.scenes, raw.val.scenes
    assert found.image.samefile(expected.image)
    assert listed(found.objects, ours.classes) == listed(expected.objects, raw.classes)


def test_without_its_scenes_a_cropped_folder_validates_on_tiles_and_says_so(root, cropped, caplog):
    shutil.rmtree(root)
    assert scenes_of(prepare(cropped))[1] == {"val0__1__0___0", "val0__1__32___0"}
    assert "Validating on tiles" in caplog.text


def test_corrected_tile_labels_are_used(cropped):
    write(cropped, {"train/labelTxt/train0__1__0___0.txt": SHIP.replace("ship", "plane")})
    tile = prepare(cropped).tiles[0]
    assert (tile.objects.labels.tolist(), tile.best_view.tolist()) == ([0], [True])


def test_cropped_folders_that_cannot_train(cropped):
    with pytest.raises(UserError, match="unknown class 'plane'"):
        prepare(cropped, classes=["ship"])
    with pytest.raises(UserError, match="cropped with bands"):
        prepare(cropped, bands=[3, 2, 1])
    manifest = cropped / "val/manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(UserError, match="newer rretina"):
        prepare(cropped)
    manifest.unlink()
    with pytest.raises(UserError, match="not finished"):
        prepare(cropped)


def with_resolutions(root, **headers):
    for name, gsd in headers.items():
        (label,) = root.rglob(f"{name}.txt")
        label.write_text(f"imagesource:GoogleEarth\ngsd:{gsd}\n{label.read_text()}")
    return root


def test_the_resolution_is_recorded_without_junk_from_scenes_and_from_their_tiles(tmp_path):
    root = dota_folder(tmp_path / "data", {"train": 5, "val": 1}, labels=TWO)
    assert prepare(root).resolution == {}
    with_resolutions(root, train0=0.1, train1=0.2, train2=0.3, train3="1.3e-06", train4="null", val0=9)
    list(crop_dataset(root, tmp_path / "tiles", TILING))
    expected = {"data.gsd": 0.2, "data.gsd_range": (0.12, 0.28)}
    assert prepare(root).resolution == prepare(tmp_path / "tiles").resolution == expected
    with pytest.raises(UserError, match=r"train0 at 0.1 m a pixel, and data.gsd is 0.2"):
        prepare(tmp_path / "tiles", gsd=0.2)


def test_a_rasters_resolution_is_recorded(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    root = write(tmp_path / "data", {"a.txt": SHIP})
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)}
    with rasterio.open(root / "a.tif", "w", "GTiff", 96, 64, 3, dtype="uint8", **place):
        pass
    assert prepare(root).resolution["data.gsd"] == pytest.approx(0.5, rel=1e-3)


def test_scenes_and_their_labels_are_brought_to_a_set_resolution(root, caplog):
    data = prepare(with_resolutions(root, train0=0.25, val0=1), gsd=0.5)
    (halved,) = [tile for tile in data.tiles if tile.scene == "train0"]
    assert read_tile(halved.path).shape == (32, 48, 3)
    assert halved.objects.polygons[0].tolist() == [[5, 5], [20, 5], [20, 10], [5, 10]]
    assert {tile.scale for tile in data.tiles if tile.scene == "train1"} == {1}
    assert "1 scene of unknown resolution" in caplog.text and data.resolution == {}
    assert scene_scales(data.val.scenes[0], Config(data={"gsd": 0.5}).data) == (2,)


def test_training_says_which_files_it_used_and_why_not_the_others(root, caplog):
    write(root, {"train/images/unlabelled.png": (64, 64)})
    with caplog.at_level("INFO", "rretina"):
        prepare(root)
    assert "Used 3 of 5 images (left out: 1 in the split test; 1 without labels) and 3 of 4 label files" in caplog.text


def test_a_data_yaml_names_the_splits(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "datasets/cases/datasets/yolo_yaml_dirs", tmp_path / "data")
    train, val = scenes_of(prepare(folder / "data.yaml", cache=str(tmp_path / "cache")))
    assert {name[:-1] for name in train} == {"rotterdam", "hamburg"} and {name[:-1] for name in val} == {"antwerp"}
    with pytest.raises(UserError, match="lies in the data directory"):
        prepare(folder / "data.yaml", cache=str(folder / "cache"))


@pytest.fixture
def raster_root(tmp_path):
    """A photograph, a plain raster, and a raster in degrees whose last columns are nodata."""
    root = write(tmp_path / "data", {"photo.png": (64, 64), "photo.txt": SHIP, "plain.txt": SHIP, "collar.txt": SHIP})
    write_raster(root / "plain.tif", noise(64, 64, 1), "utm")
    write_raster(
        root / "collar.tif", np.pad(noise(50, 64, 2), [(0, 0), (0, 14), (0, 0)]), "degrees at 60 north", nodata=0
    )
    return root


def downgrade_journal(directory):
    lines = (directory / ".journal").read_text().split("\n")
    (directory / ".journal").write_text("".join(json.dumps(json.loads(line)[:6]) + "\n" for line in lines if line))


@pytest.mark.parametrize("pad_value", [(124, 116, 104), (1, 2, 3)])
def test_prepare_training_data_caches_nodata_as_pad_value(raster_root, pad_value):
    prepare(raster_root, val_split="none")
    data = Config(data={"root": str(raster_root), "tile_size": 64, "tile_overlap": 16, "val_split": "none"})
    data = data.updated({"data.cache": str(raster_root.parent / "cache")}).data
    tiles = {tile.scene: tile for tile in prepare_training_data(data, 0, pad_value).tiles}
    assert (read_tile(tiles["collar"].path)[:, 50:] == pad_value).all()
    assert tiles["collar"].grid == pytest.approx((1, 0, 2), abs=0.01) and tiles["plain"].grid.is_identity


def test_prepare_training_data_recuts_only_scenes_whose_reading_changed(raster_root):
    first = prepare(raster_root, val_split="none")
    old_times = times(first)
    downgrade_journal(first.tiles[0].path.parent.parent)
    second = prepare(raster_root, val_split="none")
    assert [name for name, time in times(second).items() if time != old_times[name]] == ["collar__1__0___0"]
    assert second.fingerprint == first.fingerprint


def test_prepare_training_data_warns_of_tiles_cropped_with_old_reading(raster_root, caplog):
    directory = raster_root.parent / "tiles"
    list(crop_dataset(raster_root, directory, TILING))
    assert sum(not tile.grid.is_identity for tile in prepare(directory, val_split="none").tiles) == 1
    assert "earlier rretina" not in caplog.text
    manifest = directory / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"reader_version": 2, ', ""))
    prepare(directory, val_split="none")
    assert "pixel shape of collar differently" in caplog.text
