"""A stand-in network that measures green rectangles shows whether sheets give the objects of the whole ground."""

import logging
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.warp import Resampling, calculate_default_transform, reproject

import rretina
from rretina import Config, Detector, UserError
from rretina.images.raster import RasterReader
from rretina.inference import sheets as sheets_module
from rretina.inference.runtimes.protocol import Candidates
from rretina.results.read import read_detections
from tests.predicting import ONNX, files, predict, rows

UTM, TRANSFORM = "EPSG:32633", Affine(0.5, 0, 500_000, 0, -0.5, 6_650_000)
WIDTH, HEIGHT, SIDE = 480, 320, 16
# Some lie exactly on the joins x = 240 and y = 160, on their crossing, or beside them.
CENTRES = np.array([(x, y) for x in (30, 120, 200, 240, 275, 330, 440) for y in (40, 110, 160, 200, 280)])
CENTRES[[15, 16], 0] += (-3, 5)
HALVES = {"a": (0, 0, 240, HEIGHT), "b": (240, 0, WIDTH, HEIGHT)}
QUARTERS = {f"q{x}_{y}": (x, y, x + 240, y + 160) for x in (0, 240) for y in (0, 160)}
OVERLAPPING = {"a": (0, 0, 334, HEIGHT), "b": (116, 0, WIDTH, HEIGHT)}


class RectangleFinder:
    """A smaller rectangle scores higher, so a cut one beats a whole one."""

    config = Config(data={"classes": ("ship",), "tile_size": 192, "tile_overlap": 48})
    device, batch_size, fixed_size, own_nms = "CPU", 1, False, False

    def __init__(self):
        self.tile_count, self.max_tile_count, self.offsets = 0, np.inf, iter(())

    def __call__(self, tiles, min_score):
        self.tile_count += 1
        if self.tile_count > self.max_tile_count:
            raise KeyboardInterrupt
        green_mask = tiles[0, ..., 1].astype(int) - tiles[0, ..., 0] > 110
        statistics = cv2.connectedComponentsWithStats(green_mask.view(np.uint8))[2][1:]
        x, y, width, height, area = statistics[statistics[:, 4] > 20].T.astype(np.float32)
        boxes = np.column_stack([x + width / 2 + next(self.offsets, 0), y + height / 2, width, height, 0 * x])
        return [Candidates(boxes, 0.9 - area / 10_000, np.zeros(len(x), np.int32))]


@pytest.fixture(autouse=True)
def runtime(monkeypatch, tmp_path):
    runtime = RectangleFinder()
    monkeypatch.setattr("rretina.inference.detector.load_runtime", lambda *_: runtime)
    monkeypatch.chdir(tmp_path)
    return runtime


def create_ground(centres=CENTRES, seed=0):
    noise = np.random.default_rng(seed).integers(30, 200, (HEIGHT // 20, WIDTH // 20), np.uint8)
    ground = np.dstack([cv2.resize(noise, (WIDTH, HEIGHT))] * 3)
    for x, y in centres:
        ground[y - SIDE // 2 : y + SIDE // 2, x - SIDE // 2 : x + SIDE // 2] = 20, 250, 20
    return ground


def write_sheet(path, pixels, transform=TRANSFORM, crs=UTM, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", *pixels.shape[1::-1], 3, crs, transform, pixels.dtype, **options) as raster:
        raster.write(pixels.transpose(2, 0, 1))


def write_sheets(layout, ground=None, prefix="sheets/", transform=TRANSFORM, **options):
    ground = create_ground() if ground is None else ground
    for name, (left, top, right, bottom) in layout.items():
        pixels = ground[top:bottom, left:right]
        write_sheet(f"{prefix}{name}.tif", pixels, transform @ Affine.translation(left, top), **options)


def write_warped_sheet(path, transform, crs, size):
    warped = np.zeros((3, size[1], size[0]), np.uint8)
    source = {"src_transform": TRANSFORM, "src_crs": UTM, "dst_transform": transform, "dst_crs": crs}
    reproject(create_ground().transpose(2, 0, 1), warped, resampling=Resampling.bilinear, **source)
    write_sheet(path, warped.transpose(1, 2, 0), transform, crs, nodata=0)


def detect(images="sheets", **options):
    return Detector.load(ONNX).predict(images, **options)


def assert_objects_match_ground(scenes, centres=CENTRES, tolerance=0.01, transform=TRANSFORM, crs=UTM):
    """Each object is whole, and is found once."""
    polygons = []
    for objects in scenes:
        x, y = objects.georeference.to_map(objects.polygons).reshape(-1, 2).T
        x, y = (
            (x, y) if objects.georeference.crs == crs else rasterio.warp.transform(objects.georeference.crs, crs, x, y)
        )
        polygons.append(np.transpose(~transform @ (np.array(x), np.array(y))).reshape(-1, 4, 2))
    polygons = np.concatenate(polygons)
    assert len(polygons) == len(centres)
    errors = np.abs(polygons.mean(axis=1) - np.array(centres)[:, None]).max(axis=2)
    assert errors.min(axis=1).max() < tolerance
    assert np.ptp(polygons, axis=1).min() > SIDE - 2 * tolerance


@pytest.mark.parametrize(
    "layout",
    [
        HALVES,
        QUARTERS,
        OVERLAPPING,
        {"a": (0, 0, 243, HEIGHT), "b": (238, 0, WIDTH, HEIGHT)},
        {"inner": (115, 100, 280, 205), "outer": (0, 0, WIDTH, HEIGHT)},
        {"copy": (0, 0, WIDTH, HEIGHT), "original": (0, 0, WIDTH, HEIGHT)},
        {f"s{x}_{y}": (x, y, x + 120, y + 40) for x in range(0, WIDTH, 120) for y in range(0, HEIGHT, 40)},
    ],
    ids=["halves", "quarters", "overlap", "thin overlap", "inside", "copies", "smaller than the margin"],
)
def test_predict_counts_each_object_once_under_the_sheet_with_its_centre(layout):
    write_sheets(layout)
    by_scene = detect()
    assert_objects_match_ground(by_scene.values())
    for name, (left, top, right, bottom) in layout.items():
        centres = by_scene[name].boxes[:, :2].round(6)
        assert ((centres >= 0) & (centres < (right - left, bottom - top))).all()


@pytest.mark.parametrize("offset", [-2, 2])
@pytest.mark.parametrize("layout", [HALVES, {"a": (0, 0, 240, HEIGHT), "b": (200, 0, WIDTH, HEIGHT)}])
def test_predict_counts_an_object_once_when_sheets_put_its_centre_on_different_sides(runtime, layout, offset):
    ground = create_ground([(240, 80)])[:160, 100:380]
    write_sheets({name: (max(box[0] - 100, 0), 0, min(box[2] - 100, 280), 160) for name, box in layout.items()}, ground)
    runtime.offsets = iter([0, 0, offset, *[-offset] * 2])  # Each sheet alone, and then each one's seams.
    assert_objects_match_ground(detect().values(), [(140, 80)], tolerance=2.01)


def test_predict_joins_an_object_that_is_longer_than_the_margins():
    ground = create_ground([])
    ground[100:116, 130:360] = 20, 250, 20
    write_sheets(HALVES, ground)
    by_scene = detect()
    assert len(by_scene["a"]) == 0
    np.testing.assert_allclose(by_scene["b"].boxes[:, :4], [[5, 108, 230, 16]], atol=0.1)


@pytest.mark.parametrize("options", [{"nodata": 0}, {}])
def test_predict_sees_objects_across_a_nodata_collar(options):
    mask = np.add.outer(np.arange(HEIGHT), np.arange(WIDTH))[..., None] < 400
    write_sheet("sheets/a.tif", create_ground() * mask, **options)
    write_sheet("sheets/b.tif", create_ground() * ~mask, **options)
    by_scene = detect()
    assert_objects_match_ground(by_scene.values())
    assert len(by_scene["a"]) == (CENTRES.sum(axis=1) < 400).sum()


@pytest.mark.parametrize(
    ("grid", "size"),
    [
        (Affine.translation(116.4, -0.3), (364, 321)),
        (Affine.translation(239.6, 0.5), (240, 320)),
        (Affine.translation(116, 0) @ Affine.scale(1.5), (243, 214)),
        (Affine.translation(116, 0) @ Affine.scale(0.3), (1213, 1066)),
        (Affine.translation(116, HEIGHT) @ Affine.scale(1, -1), (364, 320)),
        (Affine.translation(220, -60) @ Affine.rotation(10), (350, 420)),
    ],
    ids=["sub-pixel overlap", "sub-pixel join", "coarser", "finer", "south up", "rotated"],
)
def test_predict_mosaics_sheets_on_different_grids(grid, size):
    write_sheets({"a": HALVES["a"]})
    write_warped_sheet("sheets/b.tif", TRANSFORM @ grid, UTM, size)
    assert_objects_match_ground(detect().values(), tolerance=1.6)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32632"])
def test_predict_mosaics_sheets_in_different_coordinate_systems(crs):
    write_sheets({"a": HALVES["a"]})
    bounds = (*TRANSFORM @ (150, HEIGHT), *TRANSFORM @ (WIDTH, 0))
    transform, *size = calculate_default_transform(UTM, crs, WIDTH - 150, HEIGHT, *bounds)
    write_warped_sheet("sheets/b.tif", transform, crs, size)
    assert_objects_match_ground(detect().values(), tolerance=1.6)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(5e-6, 0, 180 - 240 * 5e-6, 0, -5e-6, 1)),
        ('LOCAL_CS["Site grid",UNIT["metre",1]]', Affine(0.5, 0, 100, 0, -0.5, 900)),
    ],
    ids=["antimeridian", "local"],
)
def test_predict_mosaics_sheets_in_any_coordinate_system(crs, transform):
    write_sheets(QUARTERS, transform=transform, crs=crs)
    scenes = list(detect().values())
    assert_objects_match_ground(scenes, transform=transform, crs=scenes[0].georeference.crs)


def test_predict_mosaics_sheets_with_ground_control_points():
    write_sheets({"a": HALVES["a"]})
    gcps = [GroundControlPoint(y, x, *TRANSFORM @ (x + 240, y)) for x in (0, 240) for y in (0, HEIGHT)]
    write_sheet("sheets/b.tif", create_ground()[:, 240:], None, gcps=gcps)
    assert_objects_match_ground(detect().values())


def test_predict_mosaics_compressed_sheets():
    write_sheets(OVERLAPPING, compress="jpeg", photometric="ycbcr", jpeg_quality=50)
    assert_objects_match_ground(detect().values(), tolerance=1.6)


@pytest.mark.parametrize("start", [240, 116])
def test_predict_shares_one_stretch_between_16_bit_sheets(start):
    ground = create_ground(CENTRES[CENTRES[:, 0] < 210]).astype(np.uint16) * 20 + 1000
    ground[:, 240:] = 3000
    ground[40:280:40, 260:460, 1] += 100  # Stretched on its own, this faint pattern would be green.
    write_sheets({"a": HALVES["a"], "b": (start, 0, WIDTH, HEIGHT)}, ground)
    assert start < 240 or len(detect("sheets/b.tif")) > 0
    assert_objects_match_ground(detect().values(), CENTRES[CENTRES[:, 0] < 210])


@pytest.mark.parametrize(
    "second_date",
    [(create_ground() * 0.85 + 10).astype(np.uint8), create_ground() + 4, create_ground(CENTRES[1:])],
    ids=["gain", "offset", "one object left"],
)
def test_predict_keeps_two_dates_apart(second_date, caplog):
    write_sheet("sheets/may.tif", create_ground())
    write_sheet("sheets/june.tif", second_date)
    with caplog.at_level(logging.INFO, "rretina"):
        by_scene = detect()
    assert "each date is counted" in caplog.text
    assert len(by_scene["may"]) == len(CENTRES) and len(by_scene["june"]) == len(detect("sheets/june.tif"))


@pytest.mark.parametrize(("layout", "separator"), [(OVERLAPPING, "_"), (QUARTERS, "/")])
def test_predict_makes_a_mosaic_of_each_date(layout, separator):
    write_sheets(layout, prefix=f"sheets/may{separator}")
    write_sheets(layout, create_ground(CENTRES + 5, seed=1), f"sheets/june{separator}")
    by_scene = detect()
    for date, centres in ("may", CENTRES), ("june", CENTRES + 5):
        assert_objects_match_ground([scene for name, scene in by_scene.items() if name.startswith(date)], centres)


def test_predict_refuses_two_dates_whose_adjoining_sheets_cannot_be_told_apart(runtime):
    write_sheets(HALVES, prefix="sheets/may_")
    write_sheets(HALVES, create_ground(seed=1), "sheets/june_")
    with pytest.raises(UserError, match=r"two dates.*--mosaic.*--no-mosaic"):
        detect()
    assert runtime.tile_count == 0


def test_predict_command_refuses_an_ambiguous_overlap_until_a_flag_decides(runtime, capsys):
    write_sheets({"a": OVERLAPPING["a"]})
    write_sheets({"b": OVERLAPPING["b"]}, create_ground(seed=1))
    predict("sheets", "--out", "out", status=2)
    assert "--no-mosaic" in capsys.readouterr().err and runtime.tile_count == 0
    for flag, expected_count in ("--mosaic", len(CENTRES)), ("--no-mosaic", len(CENTRES) + 25):
        predict("sheets", "--out", "out", flag)
        assert sum(int(row["count"]) for row in rows(Path("out/counts.csv"))) == expected_count


def test_predict_mosaics_two_flights_that_overlap_slightly():
    write_sheets({"a": (0, 0, 250, HEIGHT)})
    write_sheets({"b": (230, 0, WIDTH, HEIGHT)}, create_ground(seed=1))
    assert_objects_match_ground(detect().values())


def test_predict_compares_a_time_series_in_linear_time(monkeypatch):
    comparisons, compare_sheets = [], sheets_module._compare_sheets
    monkeypatch.setattr(sheets_module, "_compare_sheets", lambda *pair: comparisons.append(1) or compare_sheets(*pair))
    for date in range(20):
        write_sheet(f"sheets/{date}.tif", create_ground(seed=date)[:64, :64])
    assert [len(objects) for objects in detect().values()] == [1] * 20
    assert len(comparisons) == 20
    write_sheets({"beside": (64, 0, 128, 64)})
    with pytest.raises(UserError, match=r"20 rasters overlap.*--no-mosaic"):
        detect()


def test_predict_opens_a_bounded_number_of_sheets(monkeypatch):
    open_readers, open_counts, initialize, close = set(), [], RasterReader.__init__, RasterReader.close

    def record_open(reader, *arguments):
        initialize(reader, *arguments)
        open_readers.add(reader)
        open_counts.append(len(open_readers))

    monkeypatch.setattr("rretina.images.mosaic._MAX_OPEN_SHEETS", 4)
    monkeypatch.setattr(RasterReader, "__init__", record_open)
    monkeypatch.setattr(RasterReader, "close", lambda reader: (open_readers.discard(reader), close(reader)))
    write_sheets({f"s{x}_{y}": (x, y, x + 16, y + 16) for x in range(0, 80, 16) for y in range(0, 80, 16)})
    assert_objects_match_ground(detect().values(), CENTRES[:1])
    assert max(open_counts) <= 10 and not open_readers  # Each of two threads has its own.


def test_predict_treats_a_list_of_files_as_a_directory():
    write_sheets(HALVES)
    first, second, array, repeated = detect([Path("sheets/a.tif"), "sheets/b.tif", create_ground(), "sheets/a.tif"])
    assert_objects_match_ground([first, second])
    assert len(array) == len(CENTRES) and len(repeated) == len(first)
    assert_objects_match_ground(detect(Path("sheets").glob("*.tif")))


def test_predict_gives_one_count_and_keeps_each_sheets_own_candidates():
    pyogrio = pytest.importorskip("pyogrio")
    write_sheets(OVERLAPPING)
    by_scene, alone = detect(), detect(mosaic=False)
    for output_format in "gpkg", "geojson", "csv", "dota", "json":
        result = rretina.predict(ONNX, "sheets", output_format, format=output_format, draw=True)
        assert result.count_rows == [(name, "ship", len(objects)) for name, objects in by_scene.items()]
        for name, stored in read_detections(result.path).items():
            np.testing.assert_allclose(stored.candidates.boxes, alone[name].candidates.boxes, atol=0.01)
            np.testing.assert_array_equal(by_scene[name].candidates.boxes, alone[name].candidates.boxes)
    assert pyogrio.read_info("gpkg/detections.gpkg")["features"] == len(CENTRES)
    assert sum(pyogrio.read_info(path)["features"] for path in Path("geojson").glob("*.geojson")) == len(CENTRES)


def test_evaluate_scores_each_sheet_against_its_own_labels():
    write_sheets(OVERLAPPING, prefix="data/images/")
    rretina.predict(ONNX, "data/images", "labels", format="dota-labels")
    expected = rretina.evaluate(detect("data/images", mosaic=False), "labels").to_json()
    assert expected["classes"]["ship"]["ap50"] == pytest.approx(1)
    for detections in detect("data/images"), rretina.predict(ONNX, "data/images", "map", format="geojson"):
        assert rretina.evaluate(detections, "labels").to_json() == expected


def test_predict_writes_each_sheets_own_labels():
    write_sheets(OVERLAPPING)
    result = rretina.predict(ONNX, "sheets", "labels", format="dota-labels")
    assert result.count_rows == [(name, "ship", len(objects)) for name, objects in detect(mosaic=False).items()]
    with pytest.raises(UserError, match="--mosaic cannot be combined with --format yolo"):
        rretina.predict(ONNX, "sheets", "yolo", format="yolo", mosaic=True)


def test_predict_applies_the_area_of_interest_across_a_join():
    import shapely

    from tests.rasters import write_shapes

    write_sheets(QUARTERS)
    write_shapes(Path("area.gpkg"), [shapely.box(*TRANSFORM @ (190, 220), *TRANSFORM @ (243, 20))], UTM)
    result = rretina.predict(ONNX, "sheets", "out", format="csv", aoi="area.gpkg")
    centres = CENTRES[((CENTRES > (190, 20)) & (CENTRES < (243, 220))).all(axis=1)]
    assert_objects_match_ground(read_detections(result.path).values(), centres)


def predict_files(images, output_directory, **options):
    return files(rretina.predict(ONNX, images, output_directory, format="geojson", **options).path)


def test_predict_resumes_a_mosaic_and_follows_a_changed_neighbour(runtime):
    write_sheets(HALVES)
    expected, tile_count = predict_files("sheets", "expected"), runtime.tile_count
    runtime.max_tile_count = 2 * tile_count - 2
    with pytest.raises(KeyboardInterrupt):
        predict_files("sheets", "out")
    runtime.tile_count = 0
    for _ in range(2):
        assert predict_files("sheets", "out") == expected and runtime.tile_count == 2
    runtime.max_tile_count = np.inf
    write_sheets({"b": HALVES["b"]}, create_ground([]))
    changed = predict_files("sheets", "out")
    assert changed == predict_files("sheets", "changed") and changed["a.geojson"] != expected["a.geojson"]


def test_append_adds_a_sheet_to_a_mosaic(caplog):
    write_sheets(QUARTERS)
    for path in sorted(Path("sheets").iterdir()):
        appended = predict_files(path, "out", append=True, draw=True)
    assert appended == predict_files("sheets", "expected", draw=True)
    assert_objects_match_ground(read_detections(Path("out")).values())
    assert "has not finished" not in caplog.text


def test_append_needs_only_the_earlier_images_that_the_new_sheet_touches():
    write_sheets(HALVES)
    expected = predict_files("sheets", "out")
    os.remove("sheets/a.tif")
    write_sheet("beside.tif", create_ground(), TRANSFORM @ Affine.translation(-WIDTH, 0))
    write_sheet("distant.tif", create_ground(), TRANSFORM @ Affine.translation(5000, 0))
    with pytest.raises(UserError, match=r"a\.tif.*--no-mosaic"):
        predict_files("beside.tif", "out", append=True)
    appended = predict_files("distant.tif", "out", append=True)
    assert all(appended[name] == expected[name] for name in ("a.geojson", "b.geojson"))


def test_predict_mosaics_the_other_sheets_when_one_is_damaged():
    write_sheets(HALVES)
    write_sheet("sheets/c.tif", create_ground(), TRANSFORM @ Affine.translation(WIDTH, 0))
    os.truncate("sheets/c.tif", 100_000)
    with pytest.raises(UserError, match="1 of 3 images failed"):
        predict_files("sheets", "out")
    assert_objects_match_ground(read_detections(Path("out")).values())


def test_predict_keeps_objects_under_a_margin_that_is_not_nodata():
    ground = create_ground()
    ground[:, 260:290] = 180  # As on a scanned map.
    write_sheets({"a": (0, 0, 290, HEIGHT)}, ground)
    write_sheets({"b": (260, 0, WIDTH, HEIGHT)})
    assert_objects_match_ground(detect().values())
