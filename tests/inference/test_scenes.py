"""The tiles that the network gets from rasters, and how boxes in them map back to the scene."""

import json
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import shapely
from rasterio.features import rasterize

import rretina
from rretina import Config, UserError
from rretina.geometry import boxes_to_polygons
from rretina.images.io import open_scene
from rretina.inference.inputs import get_resolution
from rretina.inference.scales import ScaleChooser
from rretina.inference.scenes import SceneJob, read_scenes, restrict_to_scene
from rretina.structures import Detections
from tests.rasters import Affine, pyproj, write_raster
from tests.samples import noise

PAD_VALUE = (90, 10, 70)
CONFIG = Config(data={"classes": ("ship",), "tile_size": 256, "tile_overlap": 128}, model={"pad_value": PAD_VALUE})


def read_scene(path, scales=(1.0,)):
    runtime = SimpleNamespace(config=CONFIG, fixed_size=True)
    *items, end = read_scenes([SceneJob(partial(open_scene, path), scales)], runtime, flip=False)
    return [item.tile for item in items], end


@pytest.mark.parametrize("scale", [1, 0.4])
@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(7e-6, 0, 15, 0, -7e-6, 60)),
        ("EPSG:4326", Affine(1e-5, 0, 15, 0, -1e-5, -78)),
        ("EPSG:32633", Affine(0.9, 0, 500_000, 0, -0.3, 6_000_000)),
        ("EPSG:32633", Affine(0.5, 0.3, 500_000, 0, -0.5, 6_000_000)),
        ("EPSG:32633", Affine(0.5, -0.4, 500_000, 0.1, 0.5, 6_000_000)),
        ("EPSG:32633", Affine(0.3, 0, 500_000, 0, -0.7, 6_000_000) @ Affine.rotation(30)),
    ],
)
def test_non_square_pixels_give_true_length_width_and_bearing(tmp_path, crs, transform, scale):
    longitude, latitude = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*transform @ (250, 200))
    to_map = pyproj.Transformer.from_crs(f"+proj=aeqd +lon_0={longitude} +lat_0={latitude}", crs, always_xy=True)
    corners = np.transpose(to_map.transform(*boxes_to_polygons([[0, 0, 48, 20, np.radians(35)]])[0].T))
    ship = rasterize([shapely.Polygon(corners)], (400, 500), transform=transform, dtype="uint8")
    path = write_raster(tmp_path / "a.tif", ship[..., None] * np.uint8([0, 254, 0]) + 1, crs=crs, transform=transform)
    tiles, end = read_scene(path, [scale])
    tile = max(tiles, key=lambda tile: (tile.pixels[..., 1] > 127).sum())
    points = np.argwhere(tile.pixels[..., 1] > 127)[:, ::-1] + 0.5
    variances, axes = np.linalg.eigh(np.cov(points.T))
    box = *points.mean(axis=0), *np.sqrt(12 * variances[::-1]), np.arctan2(*axes[::-1, 1])
    polygons = tile.placement.to_scene(boxes_to_polygons([box]))
    detections = restrict_to_scene(Detections(polygons, np.ones(1), np.zeros(1, int), ("ship",)), end)
    measures = detections.georeference.measure(detections.polygons)
    assert detections.polygons[0].mean(axis=0) == pytest.approx((250, 200), abs=0.5)
    assert [*measures["length_m"], *measures["width_m"], *measures["bearing"]] == pytest.approx([48, 20, 55], rel=0.02)


def test_nodata_and_shear_corners_reach_network_as_padding(tmp_path):
    pixels, transform = np.full((100, 100, 3), 200, np.uint8), Affine(0.5, 0.25, 500_000, 0, -0.5, 6_000_000)
    pixels[40:60, 40:60] = 0
    (tile,), _ = read_scene(write_raster(tmp_path / "a.tif", pixels, crs="EPSG:32633", transform=transform, nodata=0))
    assert {tuple(tile.pixels[y, x]) for x, y in [(75, 50), (140, 5), (5, 95), (200, 200)]} == {PAD_VALUE}
    assert (tile.pixels == 200).all(axis=2).sum() == pytest.approx(100**2 - 20**2, rel=0.01)


def test_within_scene_drops_boxes_mostly_on_nodata(tmp_path):
    pixels = np.pad(np.full((90, 64, 3), 200, np.uint8), [(0, 0), (0, 56), (0, 0)])
    _, end = read_scene(write_raster(tmp_path / "a.tif", pixels, "utm", nodata=0))
    polygons = boxes_to_polygons([[x, 20, 12, 12, 0] for x in (20, 60, 68, 100)])
    detections = restrict_to_scene(Detections(polygons, np.ones(4), np.zeros(4, int), ("ship",)), end)
    assert detections.boxes[:, 0].tolist() == [20, 60]


def test_scene_without_valid_pixels_is_an_error(tmp_path):
    (tmp_path / "data").mkdir()
    path = write_raster(tmp_path / "data/a.tif", np.zeros((50, 50, 4), np.uint8), "utm")
    assert "no valid pixel" in str(read_scene(path)[1].error)
    with pytest.raises(UserError, match="no valid pixel"):
        rretina.crop(tmp_path / "data", tmp_path / "tiles")


@pytest.mark.parametrize("crop_scale", [1, 0.5])
@pytest.mark.parametrize("location", ["utm", "degrees at 60 north"])
def test_tiles_keep_resolution_of_their_scene(tmp_path, crop_scale, location):
    (tmp_path / "data").mkdir()
    path = write_raster(tmp_path / "data/a.tif", noise(60, 40), location)
    rretina.crop(tmp_path / "data", tmp_path / "tiles", scales=[crop_scale])
    (tile_path,) = (tmp_path / "tiles/images").iterdir()
    choose_scales = ScaleChooser(Config(data={"gsd": 0.125}).data, None, None)
    with open_scene(path) as scene, open_scene(tile_path) as tile:
        assert choose_scales(tile_path, tile)[0] * crop_scale == choose_scales(path, scene)[0] > 2
        assert get_resolution(tile).grid == scene.resolution.grid


@pytest.mark.parametrize("is_released", [False, True])
def test_tiles_take_resolution_from_raster_and_not_from_label_file(tmp_path, is_released):
    (tmp_path / "data").mkdir()
    write_raster(tmp_path / "data/raster.tif", noise(60, 40), "utm")
    cv2.imwrite(tmp_path / "data/photo.png", noise(60, 40, 1))
    for name in "raster", "photo":
        (tmp_path / f"data/{name}.txt").write_text("gsd:2\n1 1 9 1 9 9 1 9 ship 0\n")
    rretina.crop(tmp_path / "data", tmp_path / "tiles")
    manifest = json.loads((tmp_path / "tiles/manifest.json").read_text())
    for record in manifest["scenes"] if is_released else ():
        del record["raster_gsd"], record["square_grid"]
    (tmp_path / "tiles/manifest.json").write_text(json.dumps(manifest))
    actual = [get_resolution(open_scene(path)).gsd for path in sorted((tmp_path / "tiles/images").iterdir())]
    assert actual == [None, pytest.approx(0.5, rel=1e-3)]
