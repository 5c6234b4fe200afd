"""Deciding from a raster's metadata and a sample of its pixels which bands to read, and what their values mean."""

import re
from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from rretina._errors import UserError

_OTHER_BAND_WORDS = {"coastal", "deep", "edge", "far", "i", "infra", "near", "nir", "ultra"}  # As in "red edge".
_MIN_OPAQUE_FRACTION = 0.75  # Of the non-zero values of an alpha band. The rest may be a feathered edge.
_MIN_FILL_FRACTION = 0.01  # Of the sample. Less does not affect the default stretch.
_KERNEL = np.ones((3, 3), np.uint8)


def select_bands(name: object, bands: Sequence[int] | None, band_count: int) -> list[int]:
    """The numbers, from 1, of the bands to read."""
    if bands is None:
        return [1, 2, 3] if band_count >= 3 else [1]
    if not bands or not all(1 <= band <= band_count for band in bands):
        raise UserError(
            f"{name}: cannot read bands {list(bands)} of an image with {band_count}. "
            f"Choose bands from 1 to {band_count}."
        )
    return list(bands)


def find_rgb_bands(descriptions: Sequence[str | None]) -> list[int] | None:
    """The numbers, from 1, of the bands that are described as red, green and blue, if there is one of each."""
    labels = [_parse_description(description or "") for description in descriptions]
    options = [("red", "green", "blue"), ("r", "g", "b")]
    if "b1" not in labels or "b8a" in labels or "b11" in labels:  # B1 to B4 alone may be any sensor's bands.
        options.append(("b4", "b3", "b2"))  # Sentinel-2, and Landsat 8 and 9.
    for names in options:
        if all(labels.count(name) == 1 for name in names):
            return [labels.index(name) + 1 for name in names]
    return None


def _parse_description(description: str) -> str:
    text = description.lower().replace("band", " ").strip(" _-")
    words = set(re.findall("[a-z]+", text))
    if len(colours := words & {"red", "green", "blue"}) == 1 and not words & _OTHER_BAND_WORDS:
        return colours.pop()
    match = re.search(r"(?<![a-z])b0?(\d+a?)", text)
    return f"b{match[1]}" if match else text


def is_alpha(sample: np.ndarray) -> bool:
    """Whether a band [H,W] that is tagged as alpha is one. An infrared band has no dominant maximum."""
    visible = sample[sample != 0]
    return not len(visible) or bool((visible == visible.max()).mean() >= _MIN_OPAQUE_FRACTION)


def match_fill(values: np.ndarray, fill_value: float | Sequence[float]) -> np.ndarray:
    """bool [H,W], true where every band of `values` [H,W,C] equals its `fill_value`."""
    fill_values = np.broadcast_to(fill_value, values.shape[2]).tolist()
    with np.errstate(over="ignore"):  # Band by band is several times faster than `all(axis=2)`.
        return reduce(np.logical_and, (values[..., band] == value for band, value in enumerate(fill_values)))


def select_pixels(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`values[mask]` for [H,W,C] and [H,W], several times faster."""
    pixels = values.reshape(mask.size, -1)
    return pixels if mask.all() else pixels.compress(mask.ravel(), axis=0)


def is_8_bit(values: np.ndarray) -> bool:
    """Whether `values`, which are finite and not empty, are those of an 8-bit image in any data type."""
    if values.min() < 0 or values.max() > 255:
        return False
    return values.dtype.kind != "f" or bool(values.max() > 127 and (values == values.round()).all())


def find_fill_values(values: np.ndarray, valid_mask: np.ndarray, is_georeferenced: bool) -> list[float]:
    """The untagged nodata values in a sample [H,W,C] whose edges are those of the scene. `valid_mask` is [H,W]."""
    if not valid_mask.any():
        return []
    pixels, fill_values = select_pixels(values, valid_mask), []
    candidates = [min(pixels.min().item(), 0), max(pixels.max().item(), 255), 0]
    if not is_8_bit(pixels):  # With more levels, a solid region of any one value is no measurement.
        candidates += values[np.ix_((0, -1), (0, -1))][..., 0].ravel().tolist()
    for candidate in dict.fromkeys(candidates):
        fill_mask = match_fill(values, candidate) & valid_mask
        # A rare value is a shadow or a saturated target, unless no sensor could have measured it.
        if not fill_mask.any() or (fill_mask.mean() < _MIN_FILL_FRACTION and -99 < candidate < 1e30):
            continue
        data_mask, has_8_bits = valid_mask & ~fill_mask, is_8_bit(select_pixels(values, valid_mask))
        if has_8_bits and not is_georeferenced:  # Black and white are data in a photograph.
            continue
        is_sentinel = not -99 < candidate < 9999 and _is_outlier(candidate, select_pixels(values, data_mask))
        if is_sentinel or _is_collar(candidate, values, fill_mask, data_mask, has_8_bits):
            fill_values.append(candidate)
            valid_mask = data_mask
    return fill_values


def _is_outlier(candidate: float, pixels: np.ndarray) -> bool:
    """Whether `candidate` is far outside the other `pixels` [N,C]."""
    if not len(pixels):
        return candidate < 0 or candidate >= 32767
    low, high = np.percentile(pixels.astype(np.float64), (1, 99))
    return bool(max(low - candidate, candidate - high) > 2 * (high - low))


def _is_collar(
    candidate: float, values: np.ndarray, fill_mask: np.ndarray, data_mask: np.ndarray, has_8_bits: bool
) -> bool:
    """Whether `fill_mask` [H,W] is a solid region at the edge that ends abruptly, unlike clipped water or cloud."""
    _, regions = cv2.connectedComponents((~data_mask).view(np.uint8), connectivity=4)
    collar_mask = fill_mask & np.isin(regions, _get_edge(regions))
    solid_fraction = cv2.erode(fill_mask.view(np.uint8), _KERNEL).sum() / fill_mask.sum()
    if collar_mask.mean() < _MIN_FILL_FRACTION or solid_fraction < 0.7:
        return False
    if data_mask.mean() < 0.05 and not _get_edge(data_mask).any():  # Isolated objects on a uniform background.
        return False
    if 0 < candidate < select_pixels(values, data_mask).max():  # A flat background leaves several regions of data.
        areas = cv2.connectedComponentsWithStats(data_mask.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
        if areas.max() < 0.9 * areas.sum():
            return False
    # An 8-bit image is not stretched, so a missed collar costs less than masked shadows or white roofs.
    has_corner = fill_mask[np.ix_((0, -1), (0, -1))].any()
    max_other_count = max(data_mask.sum() / 1000, collar_mask.sum() / 100)
    if has_8_bits and (not has_corner or (fill_mask & ~collar_mask).sum() > max_other_count):
        return False
    rim_mask = data_mask & cv2.dilate(collar_mask.view(np.uint8), _KERNEL).view(bool)
    if not rim_mask.any():
        return False
    rim, data = (np.abs(values[mask].astype(np.float64) - candidate).max(axis=1) for mask in (rim_mask, data_mask))
    # Lossy compression blurs much of a collar's rim. Where a missed collar would distort the stretch, a part suffices.
    return bool(np.percentile(rim, 50 if has_8_bits else 90) > 0.1 * np.median(data))


def _get_edge(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def compute_value_range(pixels: np.ndarray, percentiles: tuple[float, float]) -> tuple[np.ndarray, np.ndarray] | None:
    """The values [C] that become 0 and 255, from valid `pixels` [N,C]. None where they are used as they are."""
    if not len(pixels) or is_8_bit(pixels):
        return None
    pixels = pixels.astype(np.float64)
    low, high = np.percentile(pixels, percentiles, axis=0)
    is_flat = high <= low  # As where a few ships lie on a sea of one value.
    low, high = np.where(is_flat, pixels.min(axis=0), low), np.where(is_flat, pixels.max(axis=0), high)
    return low, np.where(high > low, high, low + np.maximum(1, np.abs(low)))
