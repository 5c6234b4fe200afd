import io
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from rretina import UserError
from rretina.images.io import image_size, open_scene
from rretina.tiles.files import read_tile
from tests.rasters import write_raster
from tests.samples import noise, read_image

CASES = Path(__file__).parent / "cases"

pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="limits the memory as Linux does")


@pytest.mark.parametrize("name", ["rgbn_default.tif", "bigtiff_be.tif", "zstd.tif", "jpeg2000.jp2"])
def test_open_scene_reads_stored_raster_variants(name):
    assert read_image(CASES / name)[20, 20].tolist() == pytest.approx([70, 80, 200], abs=name.endswith("jp2"))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float32", "float64", "complex64"])
@pytest.mark.parametrize(
    ("count", "options"),
    [
        (1, {}),
        (3, {"photometric": "RGB", "compress": "lzw", "tiled": True}),
        (3, {"photometric": "RGB", "compress": "lzma"}),
        (4, {}),
        (4, {"photometric": "RGB", "alpha": "UNSPECIFIED"}),
        (4, {"photometric": "RGB", "alpha": "YES", "bigtiff": "YES", "endianness": "BIG"}),
    ],
)
def test_open_scene_reads_tiff_layouts(tmp_path, dtype, count, options):
    pixels = np.dstack([noise(40, 30), noise(40, 30, 1)])[..., :count]
    path = write_raster(tmp_path / "a.tif", pixels.astype(dtype), **options)
    assert np.array_equal(read_image(path), np.broadcast_to(pixels[..., :3], (30, 40, 3)))


def test_open_scene_does_not_import_rasterio_for_png_and_jpeg(tmp_path):
    script = """if True:
        import sys
        from rretina.images.io import open_scene
        for scene in map(open_scene, sys.argv[1:]):
            assert scene.resolution.gsd is None and not scene.has_nodata
        sys.exit("rasterio" in sys.modules)"""
    for name in "a.png", "a.jpg":
        Image.fromarray(np.pad(noise(40, 30), [(0, 32), (0, 32), (0, 0)])).save(tmp_path / name)
    subprocess.check_call([sys.executable, "-c", script, *tmp_path.iterdir()])


def jpeg(mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(noise(200, 160)).convert(mode).save(file, "jpeg", **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("lost", [512, 6000])
def test_a_jpeg_with_its_middle_missing_is_damaged(tmp_path, mode, options, lost):
    content = jpeg(mode, **options)
    middle = len(content) // 3
    (tmp_path / "a.jpg").write_bytes(content[:middle] + content[middle + lost :])
    for read in (open_scene, read_tile):
        with pytest.raises(UserError, match="damaged"):
            read(tmp_path / "a.jpg")


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}])
@pytest.mark.parametrize("quirk", ["none", "padding before the end", "stray bytes in the header", "JFIF 2"])
def test_a_sound_jpeg_has_the_pixels_that_opencv_gives(tmp_path, options, quirk):
    content = jpeg(**options)
    quirks = {
        "none": content,
        "padding before the end": content[:-2] + bytes(300) + content[-2:],
        "stray bytes in the header": content.replace(b"\xff\xdb", bytes(20) + b"\xff\xdb", 1),
        "JFIF 2": content.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
    }
    (tmp_path / "a.jpg").write_bytes(quirks[quirk])
    expected = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert np.array_equal(read_image(tmp_path / "a.jpg"), expected)


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"restart_marker_rows": 1}, {"progressive": True}])
@pytest.mark.parametrize("byte_count", [1, 7, 99, 3000, 70_000])
@pytest.mark.parametrize("ending", [b"\xff\0", b"\xff\x2a like a marker"])
def test_open_scene_accepts_jpeg_with_vendor_data_before_end_marker(tmp_path, options, byte_count, ending):
    content, path = jpeg(**options), tmp_path / "a.jpg"
    vendor_data = np.random.default_rng(0).integers(0, 255, byte_count, np.uint8).tobytes() + ending
    path.write_bytes(content[:-2] + vendor_data + content[-2:])
    assert np.array_equal(read_image(path), Image.open(io.BytesIO(content)))
    for truncated in content[:-2] + vendor_data, content[:-2000] + content[-2:]:
        path.write_bytes(truncated)
        with pytest.raises(UserError, match="truncated"):
            open_scene(path)


def test_open_scene_refuses_progressive_jpeg_whose_last_scan_lost_its_header(tmp_path):
    content = jpeg(progressive=True)
    (tmp_path / "a.jpg").write_bytes(content[: content.rfind(b"\xff\xc4")] + content[content.rfind(b"\xff\xda") + 10 :])
    with pytest.raises(UserError, match="extraneous"):
        open_scene(tmp_path / "a.jpg")


def test_open_scene_refuses_jpeg_whose_overwritten_scan_leaves_scan_data_over(tmp_path):
    content, garbage = jpeg(quality=95), np.random.default_rng(0).integers(0, 255, 4096, np.uint8).tobytes()
    (tmp_path / "a.jpg").write_bytes(content[:2000] + garbage + content[2000 + len(garbage) :])
    with pytest.raises(UserError, match=r"damaged.*extraneous"):
        open_scene(tmp_path / "a.jpg")


def test_open_scene_warns_of_surplus_too_short_to_tell_from_scan_data(tmp_path, caplog):
    content, surplus = jpeg(), np.random.default_rng(0).integers(0, 255, 300, np.uint8).tobytes()
    (tmp_path / "a.jpg").write_bytes(content[:-2] + surplus + content[-2:])
    assert open_scene(tmp_path / "a.jpg").width == 200 and "or it is damaged" in caplog.text


def test_a_jpeg_too_short_for_its_size_is_refused_from_its_header():
    for read in (image_size, open_scene):
        with pytest.raises(UserError, match="46,000 x 46,000 px, which 631 bytes cannot hold"):
            read(CASES / "declares46000.jpg")


def test_open_scene_reads_jpeg_above_pillow_pixel_limit(tmp_path, monkeypatch):
    Image.new("RGB", (300, 200)).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with open_scene(tmp_path / "a.jpg") as scene:
        assert (scene.width, scene.height, Image.MAX_IMAGE_PIXELS) == (300, 200, 1000)


def write_black_png(path, side):
    """A sound grey PNG of one bit a pixel, which is quick to make at any size."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = zlib.compress(bytes(side * (1 + (side + 7) // 8)), 1)
    header = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))
    return path


def open_with_little_memory(start, *paths):
    """What `open_scene` says in a fresh process that ran `start`, and may then take only 100 MB more."""
    script = f"""if True:
        import contextlib, resource, sys
        {start}
        from rretina import UserError
        from rretina.images.io import open_scene
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 10**8, -1))
        for path in sys.argv[1:]:
            try:
                open_scene(path)
            except UserError as error:
                print(error)"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENCV")}
    return subprocess.check_output([sys.executable, "-c", script, *paths], text=True, env=environment)


@linux_only
@pytest.mark.slow
def test_running_out_of_memory_is_not_called_damage(tmp_path):
    black = Image.new("RGB", (7000, 7000))
    black.save(tmp_path / "a.jpg")
    black.resize((5000, 5000)).save(tmp_path / "b.jpg", progressive=True)  # Its pixels fit, but not libjpeg's tables.
    black.save(tmp_path / "a.bmp")
    write_black_png(tmp_path / "a.png", 12_000)
    said = open_with_little_memory("", *tmp_path.iterdir())
    assert said.count("out of memory") == 4 and "damaged" not in said


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "answer"),
    [
        ("import rretina.cli, rretina.cli.train, rretina.training.trainer", "out of memory"),
        ("import cv2", "Import rretina before cv2"),
    ],
)
def test_a_png_over_a_gigapixel_passes_opencvs_limit_when_started_as_train_is(tmp_path, start, answer):
    """OpenCV judges the size before it allocates, so running out of memory shows that the size was accepted."""
    assert answer in open_with_little_memory(start, write_black_png(tmp_path / "a.png", 2**15 + 8))
