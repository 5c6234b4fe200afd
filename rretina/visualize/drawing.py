"""Pictures of labels and detections."""

import colorsys
import functools
from collections.abc import Sequence

import cv2
import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from rretina.geometry.fronts import forward_vectors

_PALETTE = bytes.fromhex(
    "ffe119 00e5ff ff3d71 3dff57 ff9100 e040fb 448aff ffffff c6ff00 ffab91 1de9b6 b388ff ff80c8 d7a84b 9ad0ff"
)
_SUBPIXEL_BITS = 4
_DARK = (16, 16, 16)
_LONGEST_LEGEND_NAME = 40
_MIN_SCORE_BOX_SIDE = 64  # The least short side, in pixels. A score would cover much of a smaller object.


def get_class_colour(label: int) -> tuple[int, ...]:
    """A bright RGB colour that stays the same for a class in every picture."""
    if colour := _PALETTE[3 * label : 3 * label + 3]:
        return tuple(colour)
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.45 + label % 3 * 0.25, 1))


def draw_outlines(
    picture: np.ndarray, polygons: np.ndarray, colour: Sequence[int], thickness: int = 1, closed: bool = True
) -> None:
    """Outline polygons [N,K,2] in place. A dark rim keeps the line visible on any ground."""
    # OpenCV puts whole coordinates at pixel centres; ours are at pixel corners.
    points = list(np.round((np.clip(polygons, -1e6, 1e6) - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32))
    cv2.polylines(picture, points, closed, _DARK, thickness + 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    cv2.polylines(picture, points, closed, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _compute_arrows(polygons: np.ndarray) -> np.ndarray:
    """Lines [N,5,2] that draw an arrow from inside each box through the middle of its front edge."""
    forward, front = forward_vectors(polygons), polygons[:, :2].mean(axis=1)
    length = np.linalg.norm(forward, axis=1, keepdims=True)
    size = np.clip(np.minimum(length, np.linalg.norm(polygons[:, 1] - polygons[:, 0], axis=1)[:, None]) / 3, 3, 24)
    ahead = forward / np.maximum(length, 1e-9) * size
    aside, tip = ahead[:, ::-1] * (0.7, -0.7), front + 1.5 * ahead
    return np.stack([front - ahead / 2, tip, tip - ahead + aside, tip, tip - ahead - aside], axis=1)


def draw_polygons(
    rgb: np.ndarray,
    polygons: np.ndarray,
    labels: np.ndarray,
    class_names: Sequence[str],
    scores: np.ndarray | None = None,
    has_heading: np.ndarray | None = None,
) -> np.ndarray:
    """A copy of `rgb` [H,W,3] with polygons [N,4,2] outlined, and a legend in added rows below it.

    Colour tells the class. A score is written only inside a large box, and never over a small object. The
    polygons under the mask `has_heading` [N] get an arrow at their front.
    """
    polygons, labels = np.asarray(polygons, np.float64).reshape(-1, 4, 2), np.asarray(labels, np.int64)
    height, width = rgb.shape[:2]
    text_size = int(np.clip(max(height, width) / 70, 12, 64))
    legend = _draw_legend(labels, class_names, width, text_size)
    picture = np.concatenate([rgb, legend])
    scene = picture[:height]

    short_sides = np.linalg.norm(polygons - np.roll(polygons, 1, axis=1), axis=2).min(axis=1)
    thicknesses = np.clip(short_sides // 14 + 1, 1, max(2, text_size // 8)).astype(int)
    for label, thickness in sorted(set(zip(labels.tolist(), thicknesses.tolist(), strict=True))):
        rows = (labels == label) & (thicknesses == thickness)
        draw_outlines(scene, polygons[rows], get_class_colour(label), thickness)
        if has_heading is not None:
            draw_outlines(
                scene, _compute_arrows(polygons[rows & has_heading]), get_class_colour(label), thickness, closed=False
            )
    if scores is not None:
        _write_scores(scene, polygons, np.asarray(scores), short_sides, text_size)
    return picture


def _write_scores(
    scene: np.ndarray, polygons: np.ndarray, scores: np.ndarray, short_sides: np.ndarray, max_size: int
) -> None:
    font, written = cv2.FONT_HERSHEY_SIMPLEX, np.zeros((0, 4))
    small_objects = shapely.STRtree(shapely.polygons(polygons[short_sides < _MIN_SCORE_BOX_SIDE]))
    for row in sorted(np.flatnonzero(short_sides >= _MIN_SCORE_BOX_SIDE), key=lambda row: -scores[row]):
        text, size = f"{scores[row]:.2f}", min(max_size, short_sides[row] / 5) / 28
        (width, height), _ = cv2.getTextSize(text, font, size, 1)
        left, top = (int(value) for value in np.clip(polygons[row].mean(axis=0), -1e6, 1e6) - (width / 2, height / 2))
        text_box = left - 1, top - 1, left + width + 1, top + height + 1
        on_text = ((written[:, :2] < text_box[2:]) & (written[:, 2:] > text_box[:2])).all(axis=1).any()
        if not on_text and not len(small_objects.query(shapely.box(*text_box).buffer(1), "intersects")):
            written = np.vstack([written, text_box])
            cv2.rectangle(scene, text_box[:2], text_box[2:], _DARK, cv2.FILLED)
            cv2.putText(scene, text, (left, top + height), font, size, (255, 255, 255), 1, cv2.LINE_AA)


def _draw_legend(labels: np.ndarray, class_names: Sequence[str], width: int, size: int) -> np.ndarray:
    """[rows,width,3] a colour, name and count for each class present; no rows when there is none."""
    entries: list[tuple] = []
    x = y = size // 2
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        name = " ".join(class_names[label].split())[:_LONGEST_LEGEND_NAME]
        font_file, name = _find_font(name)
        font, text = ImageFont.truetype(font_file, size), f"{name} ({count})"
        length = int(font.getlength(text)) + 3 * size
        if entries and x + length > width:
            x, y = size // 2, y + size * 3 // 2
        entries.append((x, y, get_class_colour(label), text, font))
        x += length
    strip = Image.new("RGB", (width, y + size * 3 // 2 if entries else 0), _DARK)
    draw = ImageDraw.Draw(strip)
    for x, y, colour, text, font in entries:
        draw.rectangle((x, y, x + size, y + size), colour)
        draw.text((x + size * 1.4, y + size / 2), text, "white", font, anchor="lm")
    return np.asarray(strip).reshape(strip.height, width, 3)


@functools.cache
def _find_font(text: str) -> tuple[str, str]:
    """A font file with every letter of `text`, and the text. Where there is none, the letters become escapes."""
    from matplotlib import font_manager  # slow to import, and needed only for legends

    default = font_manager.findfont("DejaVu Sans")
    installed = sorted({font.fname for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name})
    for file in (default, *installed):
        try:
            font = font_manager.get_font(file)
        except OSError, RuntimeError:  # removed or damaged since matplotlib listed it
            continue
        if all(font.get_char_index(ord(letter)) for letter in text):
            return file, text
    return default, text.encode("ascii", "backslashreplace").decode()
