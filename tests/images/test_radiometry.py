import cv2
import numpy as np
import pytest
from rasterio.enums import ColorInterp

from rretina import UserError
from rretina.config import Radiometry
from rretina.images.io import open_scene
from tests.rasters import rasterio, write_raster
from tests.samples import noise, read_image

PAD_VALUE = (124, 116, 104)
PIXELS = np.maximum(noise(90, 70), 1)


def read_input(path, bands=None):
    """The pixels that the network gets, and the valid mask."""
    with open_scene(path, Radiometry(bands)) as scene:
        box = 0, 0, scene.width, scene.height
        return scene.window(*box, PAD_VALUE), scene.valid(*box)


def set_band_metadata(path, **attributes):
    with rasterio.open(path, "r+") as raster:
        for name, value in attributes.items():
            setattr(raster, name, value)
    return path


@pytest.mark.parametrize("width", [90, 1300])
@pytest.mark.parametrize(
    ("dtype", "gain", "offset", "fill_value", "band_count"),
    [
        ("float32", 1 / 255, 0, -9999, 3),
        ("float32", 1 / 255, 0, np.nan, 3),
        ("float32", 1 / 255, 0, -3.4e38, 3),
        ("float32", 1 / 255, 0, 9.96921e36, 3),
        ("float32", 1 / 255, 0, -1, 3),
        ("float32", 0.11, -25, 0, 1),
        ("float64", 1, 0, -999, 3),
        ("int16", 20, -100, -32768, 3),
        ("uint16", 20, 7500, 0, 3),
        ("uint16", 20, 7500, 1, 3),
        ("uint16", 20, 7500, 9999, 3),
        ("float32", 1 / 255, 0, 2, 3),
        ("uint16", 8, 0, 0, 1),
        ("uint16", 200, 0, 65535, 3),
        ("uint16", 1, 0, 256, 3),
        ("uint8", 1, 0, 0, 3),
        ("uint8", 1, 0, 255, 3),
    ],
)
def test_untagged_fill_value_reads_as_gdal_masks_tagged_one(
    tmp_path, width, dtype, gain, offset, fill_value, band_count
):
    values = (np.maximum(noise(width, 70), 1)[..., :band_count] * float(gain) + offset).astype(dtype)
    y, x = np.mgrid[:70, :width]
    values[x / width + y / 70 < 0.6] = fill_value
    tagged = write_raster(tmp_path / "tagged.tif", values, "utm", nodata=fill_value)
    pixels, valid_mask = read_input(write_raster(tmp_path / "untagged.tif", values, "utm"))
    with rasterio.open(tagged) as raster:
        assert np.array_equal(valid_mask, raster.dataset_mask() > 0)
    assert np.array_equal(pixels, read_input(tagged)[0])
    assert (pixels[~valid_mask] == PAD_VALUE).all() and pixels[valid_mask].std() > 60


@pytest.mark.parametrize("dtype, gain", [("uint8", 1), ("uint16", 16)])
@pytest.mark.parametrize("content", ["clipped water", "saturated cloud", "speckle", "ships on black"])
def test_extreme_values_in_data_are_not_fill(tmp_path, dtype, gain, content):
    values = {
        "clipped water": np.tile(np.linspace(-100, 200, 300), (70, 1)),
        "saturated cloud": np.tile(np.linspace(50, 350, 300), (70, 1)),
        "speckle": np.random.default_rng(0).choice([0, 0, 50], (70, 300)),
        "ships on black": np.pad(np.full((5, 20), 200), 40),
    }[content].clip(0, 255)
    path = write_raster(tmp_path / "a.tif", (values[..., None] * gain).astype(dtype), "utm")
    assert read_input(path)[1].all()


@pytest.mark.parametrize("background", [100, 960, 2000])
def test_flat_background_around_several_objects_is_not_fill(tmp_path, background):
    values = np.tile(
        np.pad(PIXELS[:30, :30] * np.uint16(12) + 200, [(8, 8), (8, 8), (0, 0)], constant_values=background), (2, 3, 1)
    )
    assert read_input(write_raster(tmp_path / "a.tif", values, "utm"))[1].all()


def test_wide_black_collar_is_fill_despite_some_black_shadows(tmp_path):
    pixels = np.pad(PIXELS, [(0, 30), (0, 30), (0, 0)])
    pixels[20:24, 20:25] = 0
    assert not read_input(write_raster(tmp_path / "a.tif", pixels, "utm"))[1][70:].any()


def test_collar_with_partly_blurred_rim_is_fill_in_16_bit_raster():
    values = np.pad(PIXELS.astype(np.uint16) * 8, [(0, 30), (0, 30), (0, 0)])
    values[70, :90] = 8
    assert np.array_equal(read_input(values)[1], values.any(axis=2))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_black_border_of_photograph_is_data(tmp_path, suffix):
    pixels = np.pad(PIXELS, [(0, 30), (0, 30), (0, 0)])
    cv2.imwrite(tmp_path / f"a.{suffix}", pixels[..., ::-1])
    for source in tmp_path / f"a.{suffix}", pixels, pixels.astype(int):
        assert np.array_equal(read_input(source)[0], pixels)


@pytest.mark.parametrize("black_level", [20, 128, 240])
def test_infrared_tagged_as_alpha_masks_nothing(tmp_path, black_level):
    infrared = ((noise(90, 70, 1)[..., 0] - float(black_level)) * 1.5).clip(0, 255).astype(np.uint8)
    assert np.array_equal(read_input(write_raster(tmp_path / "a.tif", np.dstack([PIXELS, infrared]), "utm"))[0], PIXELS)


@pytest.mark.parametrize(("dtype", "opaque"), [("uint8", 255), ("uint16", 255), ("uint16", 65535)])
@pytest.mark.parametrize("infrared_count", [0, 1])
def test_feathered_alpha_masks_transparent_pixels(tmp_path, dtype, opaque, infrared_count):
    alpha = np.tile((np.arange(-30, 60) / 5).clip(0, 1) * opaque, (70, 1))
    values = np.dstack([PIXELS, PIXELS[..., :infrared_count], alpha]).astype(dtype)
    colours = [ColorInterp.red, ColorInterp.green, ColorInterp.blue, *[ColorInterp.undefined] * infrared_count]
    path = write_raster(tmp_path / "a.tif", values, "utm", photometric="RGB")
    pixels, valid_mask = read_input(set_band_metadata(path, colorinterp=[*colours, ColorInterp.alpha]))
    assert np.array_equal(valid_mask, alpha > 0)
    assert np.array_equal(pixels, np.where(valid_mask[..., None], PIXELS, PAD_VALUE))


def test_internal_mask_becomes_padding(tmp_path):
    mask = noise(90, 70, 1)[..., 0] > 100
    with rasterio.open(write_raster(tmp_path / "a.tif", PIXELS, "utm"), "r+") as raster:
        raster.write_mask(mask)
    assert np.array_equal(read_input(tmp_path / "a.tif")[0], np.where(mask[..., None], PIXELS, PAD_VALUE))


@pytest.mark.parametrize(
    ("values", "nodata", "cause"),
    [
        (np.dstack([PIXELS, 0 * PIXELS[..., 0]]), None, "alpha"),
        (0 * PIXELS, 0, "nodata"),
        (np.full((9, 9, 1), np.nan), None, "NaN"),
        (np.full((9, 9, 3), -9999.0), None, "nodata"),
    ],
)
def test_check_valid_pixels_refuses_fully_masked_scene(tmp_path, values, nodata, cause):
    path = write_raster(tmp_path / "a.tif", values, "utm", nodata=nodata)
    with open_scene(path) as scene, pytest.raises(UserError, match=f"no valid pixel.*{cause}"):
        scene.check_valid_pixels()


@pytest.mark.parametrize(
    ("descriptions", "expected"),
    [
        (("blue", "green", "red", "nir"), [2, 1, 0]),
        (("NIR", "Red", "Green", "Blue"), [1, 2, 3]),
        (("Near-Infrared", "B", "G", "R"), [3, 2, 1]),
        (("Coastal Blue", "Blue", "Green_I", "Green", "Red", "RedEdge", "red edge"), [4, 3, 1]),
        (("Band 2 - Blue", "Band 3 - Green", "Band 4 - Red", "near infra-red"), [2, 1, 0]),
        (("B02", "B03", "B04", "B08"), [2, 1, 0]),
        (("B1", "B2", "B3", "B4", "B8A"), [3, 2, 1]),
        (("SR_B2", "SR_B3", "SR_B4"), [2, 1, 0]),
        (("B1", "B2", "B3", "B4"), [0, 1, 2]),
        (("Band 1", "Band 2", "Band 3", "Band 4"), [0, 1, 2]),
    ],
)
def test_band_descriptions_select_rgb(tmp_path, descriptions, expected):
    values = np.random.default_rng(0).integers(0, 256, (20, 30, len(descriptions)), np.uint8)
    path = set_band_metadata(write_raster(tmp_path / "a.tif", values, "utm"), descriptions=descriptions)
    assert np.array_equal(read_input(path)[0], values[..., expected])
    assert np.array_equal(read_input(path, (1, 2, 3))[0], values[..., :3])


@pytest.mark.parametrize(("dtype", "nodata"), [("uint16", 256), ("int16", -1), ("int32", None), ("float32", -9999)])
def test_8_bit_values_in_wider_type_are_not_stretched(tmp_path, dtype, nodata):
    pixels = PIXELS // 2 + 40
    assert np.array_equal(
        read_image(write_raster(tmp_path / "a.tif", pixels.astype(dtype), "utm", nodata=nodata)), pixels
    )


@pytest.mark.parametrize(("dtype", "gain"), [("uint8", 1), ("uint16", 16)])
def test_tiff_pages_are_read_as_bands(tmp_path, dtype, gain):
    values, path = np.dstack([PIXELS, noise(90, 70, 1)]).astype(dtype) * gain, tmp_path / "a.tif"
    cv2.imwritemulti(path, [*values.transpose(2, 0, 1), values[::2, ::2, 0]])
    for bands in None, (6, 1, 4, 2), (5,):
        assert np.array_equal(read_image(path, bands), read_image(values, bands))
    with pytest.raises(UserError, match="from 1 to 6"):
        read_image(path, (7,))
    content = path.read_bytes()
    for fraction in 0.2, 0.4, 0.9:
        path.write_bytes(content[: int(len(content) * fraction)])
        with pytest.raises(UserError, match="truncated"):
            open_scene(path)
