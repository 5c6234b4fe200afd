import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from rretina import UserError
from rretina.config import Radiometry
from rretina.images.header import read_header
from rretina.images.io import image_size, open_scene, write_image
from rretina.tiles.files import read_tile
from tests.rasters import write_raster
from tests.samples import noise, read_image

pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [(suffix, mode) for suffix in ("png", "bmp", "TIF") for mode in ("RGB", "L", "P", "1")]
    + [("png", "RGBA"), ("png", "LA"), ("jpg", "RGB"), ("jpg", "L"), ("jpg", "CMYK")],
)
def test_modes_read_as_pillow_shows_them(tmp_path, suffix, mode):
    path = tmp_path / f"场景.{suffix}"
    image = Image.fromarray(noise(40, 30)).convert(mode)
    if "A" in mode:
        image.putalpha(100)
    image.save(path)
    expected = np.asarray(Image.open(path).convert("RGB")).astype(int)
    assert np.abs(read_image(path) - expected).max() <= (3 if suffix == "jpg" else 0)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(tmp_path, suffix, orientation):
    path, exif, image = tmp_path / f"a.{suffix}", Image.Exif(), Image.fromarray(noise(40, 30))
    exif[274] = orientation
    image.save(path, exif=exif)
    image.info["exif"] = exif.tobytes()
    expected = ImageOps.exif_transpose(Image.open(path) if suffix == "jpg" else image)
    assert image_size(path) == expected.size
    x, y = read_header(path).to_upright(np.array([7.5, 3.5])).astype(int)
    assert suffix == "jpg" or expected.getpixel((x, y)) == image.getpixel((7, 3))
    assert np.abs(read_image(path) - np.asarray(expected).astype(int)).max() <= 3
    with open_scene(path) as scene:
        assert np.array_equal(scene.window(3, 5, 11, 7), read_image(path)[5:12, 3:14])


@pytest.mark.parametrize(("suffix", "dtype"), [("png", np.uint16), ("tif", np.uint16), ("tif", np.float32)])
def test_deep_values_are_stretched_once_for_the_scene(tmp_path, suffix, dtype):
    ramp = np.tile(np.arange(1001), (20, 1))
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), np.dstack([ramp[:, ::-1], ramp, ramp * 3 + 500]).astype(dtype))
    expected = np.clip((ramp - 20) * 255 / 960, 0, 255)
    with open_scene(tmp_path / f"a.{suffix}") as scene:
        assert np.abs(scene.window(0, 0, 1001, 20) - np.dstack([expected, expected, expected[:, ::-1]])).max() <= 0.51
        assert np.abs(scene.window(100, 5, 50, 10)[..., 0] - expected[5:15, 100:150]).max() <= 0.51


@pytest.mark.parametrize("gap", [-9999, np.nan])
def test_nodata_is_empty_black_and_no_part_of_the_stretch(tmp_path, gap):
    values = np.full((60, 101, 1), gap, np.float32)
    values[30:, :, 0] = np.arange(101)
    path = write_raster(tmp_path / "a.tif", values, nodata=None if np.isnan(gap) else gap)
    with open_scene(path, Radiometry(stretch=(0, 100))) as scene:
        assert scene.is_empty(0, 0, 101, 30) and not scene.is_empty(0, 0, 101, 31)
        assert scene.window(20, 29, 1, 2)[:, 0].tolist() == [[0, 0, 0], [51, 51, 51]]


def test_a_fixed_range_keeps_a_calm_sea_calm():
    sea = np.random.default_rng(0).integers(95, 105, (50, 50)).astype(np.uint16)
    sea[0, :3] = 0, 600, 5000
    stretched, fixed = (
        open_scene(sea, radiometry).window(0, 0, 50, 50)[..., 0]
        for radiometry in (Radiometry(), Radiometry(value_range=(50, 1050)))
    )
    assert np.ptp(stretched[1:]) == 255 and np.ptp(fixed[1:]) == 3 and fixed[0, :3].tolist() == [0, 140, 255]
    assert np.array_equal(open_scene(fixed, Radiometry(value_range=(50, 1050))).window(0, 0, 50, 50)[..., 0], fixed)


def test_data_between_the_sampled_patches_still_sets_the_stretch():
    values = np.full((10, 5000), np.nan)
    values[:, 100:200] = np.arange(1000, 1100)
    row = open_scene(values).window(100, 0, 100, 1)[0, :, 0]
    assert (row[0], row[-1]) == (0, 255) and 115 < row[50] < 140


def test_band_choice(tmp_path):
    pixels = np.dstack([noise(40, 30), noise(40, 30, 1)])
    path = write_raster(tmp_path / "a.tif", pixels)
    assert np.array_equal(read_image(path, bands=(6, 1, 4)), pixels[..., [5, 0, 3]])
    assert np.array_equal(read_image(path, bands=(5,)), pixels[..., [4, 4, 4]])
    assert np.array_equal(open_scene(pixels, Radiometry((3, 2, 1))).window(0, 0, 40, 30), pixels[..., 2::-1])
    with pytest.raises(UserError, match="from 1 to 6"):
        read_image(path, bands=(7,))


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.99])
def test_a_truncated_file_is_reported(tmp_path, suffix, kept):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(noise(200, 200)).save(path, comment=b"\xff\xd9")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    for read in (open_scene, read_tile):
        with pytest.raises(UserError, match=f"a.{suffix}: .*(truncated|empty)"):
            read(path)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
def test_a_damaged_header_gives_a_picture_or_a_clear_error(tmp_path, suffix):
    path, random = tmp_path / f"a.{suffix}", np.random.default_rng(0)
    Image.fromarray(noise(30, 20)).save(path)
    content = path.read_bytes()
    for start in range(170):
        path.write_bytes(content[:start] + random.choice([b"\1", b"\2", b"\5", b"\xff"]) + content[start + 1 :])
        with suppress(UserError):
            width, height = image_size(path)
            if width * height < 10**6:
                assert read_image(path).shape == (height, width, 3)


def test_a_jpeg_may_carry_more_after_its_end(tmp_path):
    write_image(tmp_path / "a.jpg", noise(40, 30))
    expected = read_tile(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes() + b"a camera's video")
    assert image_size(tmp_path / "a.jpg") == (40, 30) and np.array_equal(read_image(tmp_path / "a.jpg"), expected)


def test_the_size_limit_is_judged_from_the_header(tmp_path):
    def claiming(side):
        write_image(tmp_path / "a.png", noise(1, 1))
        content = (tmp_path / "a.png").read_bytes()
        header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
        (tmp_path / "a.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
        return tmp_path / "a.png"

    assert image_size(claiming(40_000)) == (40_000, 40_000)
    with pytest.raises(UserError, match="50,000 x 50,000 px is too large"):
        open_scene(claiming(50_000))


@pytest.mark.parametrize("scale", [0.1, 0.3, 0.5, 0.75, 1.5])
def test_scaled_windows_put_things_where_scaled_labels_say(scale):
    y, x = np.mgrid[:601, :703] + 0.5
    blob = (255 * np.exp(-((x - 400.3) ** 2 + (y - 310.7) ** 2) / 2 / 20**2)).round().astype(np.uint8)
    left, top, side = int(290 * scale), int(200 * scale), int(220 * scale)
    weights = open_scene(blob).scaled_window(scale, left, top, side, side)[..., 0].astype(float)
    centre = [(weights.sum(axis) * (np.arange(side) + 0.5)).sum() / weights.sum() for axis in (0, 1)]
    assert centre == pytest.approx([400.3 * scale - left, 310.7 * scale - top], abs=0.03)


@pytest.mark.parametrize("scale", [0.5, 0.3, 1 / 7, 0.04, 1 / 49])
def test_reading_in_pieces_changes_no_pixel(monkeypatch, scale):
    scene, side = open_scene(noise(700, 600)), int(550 * scale)
    at_once = scene.scaled_window(scale, 1, 1, side, side)
    monkeypatch.setattr("rretina.images.reader._PIECE_WIDTH", 130)
    monkeypatch.setattr("rretina.images.reader._PIECE_HEIGHT", 45)
    assert np.array_equal(scene.scaled_window(scale, 1, 1, side, side), at_once)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_does_not_grow_with_a_raster(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    options = {"dtype": "uint8", "nodata": 0, "tiled": True, "sparse_ok": True}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 90_000, 90_000, 3, **options):
        pass
    script = """if True:
        import sys
        from rretina.images.io import open_scene
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
        with open_scene(sys.argv[1]) as scene:
            before = peak()
            megabytes = sum(scene.window(x, y, 1000, 1000).nbytes for y in (0, 89000) for x in range(0, 90000, 1000))
            assert scene.scaled_window(0.08, 0, 0, 800, 800).shape == (800, 800, 3)
            assert scene.is_empty(0, 0, 10000, 10000)
        print(megabytes // 10**6, peak() - before)"""
    read, growth = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.tif"], text=True).split()
    assert int(read) == 540 and float(growth) < 120


@pytest.mark.parametrize(("name", "epsg"), [("solaris_sample_geotiff", 32616), ("solaris_ms1", 32631)])
def test_real_deep_geotiffs_fill_the_range(real_data, name, epsg):
    pytest.importorskip("rasterio")
    with open_scene(real_data / f"geotiff/{name}.tif") as scene:
        pixels = scene.window(0, 0, scene.width, scene.height)
        assert scene.georeference.crs.to_epsg() == epsg
    assert 0.015 < (pixels == 255).mean() < 0.025 and 0.015 < (pixels == 0).mean() < 0.03


@pytest.mark.parametrize("bands", [(2, 1), (1, 2, 3, 4), (9, 8, 7, 6, 5, 4)])
@pytest.mark.parametrize("scale", [1, 0.5, 0.3, 1.7])
def test_any_number_of_bands_is_read_as_each_band_alone(bands, scale):
    array = np.random.default_rng(0).integers(0, 256, (60, 70, 9), np.uint8)
    found = open_scene(array, Radiometry(bands)).scaled_window(scale, 1, 2, 15, 12)
    alone = [open_scene(array, Radiometry((band,))).scaled_window(scale, 1, 2, 15, 12)[..., 0] for band in bands]
    np.testing.assert_allclose(found, np.dstack(alone), atol=4)
    with pytest.raises(UserError, match="bands first"):
        open_scene(array.transpose(2, 0, 1)[: max(bands)], Radiometry(bands))
