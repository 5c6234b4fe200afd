"""Pre-labels, odd names, and images that tools cannot show. tests/cli/test_convert.py has the command."""

import json

import numpy as np
import pytest
from PIL import Image

from rretina._outputs import OutputDirectory
from rretina.datasets.convert import WRITTEN_FORMATS, ModelLabels, stage_dataset
from rretina.datasets.formats import viewable
from rretina.datasets.load import read_dataset
from rretina.datasets.scenes import Dataset, Scene
from rretina.geometry import boxes_to_polygons
from rretina.structures import Objects
from tests.samples import noise, read_image, write

TOOLS = ["labelme", "cvat", "label-studio"]
CLASSES = ("unused", "a<b&c", "油罐")
BOXES = [[30, 30, 30, 10, np.radians(turn)] for turn in (0, 25, 100, 200, 310)]


def objects(boxes=BOXES):
    return Objects(boxes_to_polygons(boxes), np.arange(len(boxes)) % 2 + 1, np.zeros(len(boxes), np.int8))


def prelabel(scenes, format, out):
    """The data set that is read back, and the writer's warnings."""
    model = ModelLabels("tiny", {scene.name: np.full(len(scene.objects), 0.75) for scene in scenes})
    with OutputDirectory(out, "convert") as output:
        warnings = stage_dataset(output, Dataset(scenes, CLASSES), format, model=model)
        output.commit()
    return read_dataset(out), " ".join(warnings)


@pytest.mark.parametrize("format", WRITTEN_FORMATS)
def test_prelabels_with_odd_names_read_back_with_their_first_corner(tmp_path, format):
    stems = {"clip1/0001": "clip1_0001-2", "clip1_0001": "clip1_0001", "test/0001": "test_0001", ".a": "a"}
    stems |= {name: name for name in ('a b<&"#%20?+=', "港.v2", "classes", "annotations", "tasks", "train")}
    if reserved := {"yolo": "classes", "labelme": "classes", "cvat": "annotations"}.get(format):
        stems[reserved] += "-2"
    write(tmp_path, {f"{index}.png": (96, 64) for index in range(len(stems) + 1)})
    scenes = [Scene(name, tmp_path / f"{index}.png", objects()) for index, name in enumerate(stems, 1)]
    dataset, _ = prelabel([*scenes, Scene("background", tmp_path / "0.png", Objects())], format, tmp_path / "out")
    found = {scene.name: scene for scene in dataset.scenes}
    assert not len(found.pop("background").objects) and len(found) == len(stems)
    for scene in scenes:
        back = found[stems[scene.name]]
        assert back.image.read_bytes() == scene.image.read_bytes() and back.splits <= {"train"}
        assert back.objects.polygons == pytest.approx(scene.objects.polygons, abs=1e-3)
        assert [dataset.classes[label] for label in back.objects.labels] == [CLASSES[i] for i in scene.objects.labels]
    assert [warning[:23] for warning in dataset.warnings] == ["11 tasks model-labelled"] * (format == "label-studio")
    text = "".join(path.read_text() for path in (tmp_path / "out").rglob("[!.]*.*") if path.suffix != ".png")
    assert ("model-labelled by tiny" in text) == ("unused" in text) == (format != "dota")


@pytest.mark.parametrize("format", TOOLS)
def test_images_that_a_tool_would_not_show_as_the_model_sees_them(tmp_path, format):
    exif, deep = Image.Exif(), Image.fromarray(noise(96, 64)[..., 0].astype(np.uint16) * 9)
    exif[274] = 6
    Image.fromarray(noise(96, 64)).save(tmp_path / "turned.jpg", exif=exif)
    deep.save(tmp_path / "deep.tif")
    deep.save(tmp_path / "also deep.png")
    write(tmp_path, {"plain.tif": (96, 64), "photo.jpg": (96, 64)})
    scenes = {path.stem: Scene(path.stem, path, objects()) for path in tmp_path.iterdir()}
    dataset, warnings = prelabel(list(scenes.values()), format, tmp_path / "out")
    kept = {"photo"} if format == "label-studio" else {"photo", "plain"}
    assert len(dataset.scenes) == 5 and warnings.startswith(f"{5 - len(kept)} images written as upright 8-bit PNG")
    for back in dataset.scenes:
        source = scenes[back.name].image
        assert (back.image.read_bytes() == source.read_bytes()) == (back.name in kept)
        assert (np.asarray(Image.open(back.image)) == read_image(source)).all()
        assert back.objects.polygons == pytest.approx(objects().polygons, abs=1e-3)


def test_an_image_too_large_for_a_tool_is_copied_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(viewable, "MAX_PIXELS", 1000)
    scene = Scene("a", write(tmp_path, {"a.tif": (96, 64)}) / "a.tif", objects())
    dataset, warnings = prelabel([scene], "label-studio", tmp_path / "out")
    assert dataset.scenes[0].image.suffix == ".tif" and "rretina crop" in warnings


def test_a_vrt_and_a_world_file_go_with_the_labels(tmp_path):
    copy_raster = pytest.importorskip("rasterio.shutil").copy
    write(tmp_path, {"a.png": (96, 64), "a.pgw": "1\n0\n0\n-1\n5\n5\n"})
    copy_raster(tmp_path / "a.png", tmp_path / "mosaic.vrt", driver="VRT")
    scenes = [Scene("x/a", tmp_path / "a.png", objects()), Scene("mosaic", tmp_path / "mosaic.vrt", objects())]
    dataset, _ = prelabel(scenes, "dota", tmp_path / "out")
    assert [(read_image(scene.image) == read_image(tmp_path / "a.png")).all() for scene in dataset.scenes] == [True] * 2
    assert (tmp_path / "out/images/x_a.pgw").is_file()


def test_label_studio_gets_no_prediction_over_100_percent(tmp_path):
    """It would refuse the whole import."""
    boxes = [[90, 30, 30, 10, np.pi], [48, 32, 120, 10, 0]]
    scene = Scene("a", write(tmp_path, {"a.png": (96, 64)}) / "a.png", objects(boxes))
    dataset, warnings = prelabel([scene], "label-studio", tmp_path / "out")
    results = json.loads((tmp_path / "out/tasks.json").read_text())[0]["predictions"][0]["result"]
    assert max(result["value"][key] for result in results for key in ("x", "y", "width", "height")) == 100
    assert dataset.scenes[0].objects.polygons[0] == pytest.approx(np.roll(scene.objects.polygons[0], 2, axis=0))
    assert "1 object at an image's edge given from another corner" in warnings and "edge cut to fit" in warnings
