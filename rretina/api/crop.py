"""`rretina.crop`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rretina._errors import UserError
from rretina._files import attribute_errors_to
from rretina.api._settings import label_options
from rretina.tiles.crop import CropResult, crop_dataset
from rretina.tiles.grid import Tiling


def crop(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    size: int = 800,
    overlap: int = 200,
    scales: Sequence[float] = (1.0,),
    split: str | None = None,
    format: str = "png",
    bands: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> list[CropResult]:
    """Cut scenes and their labels into tiles, in a directory for each split. The same call resumes.

    Args:
        data: A data set in any format, or images with no labels.
        out: A new directory, or one to resume.
        size: A tile's side in pixels.
        overlap: The pixels that neighbouring tiles share.
        scales: Each scene is cut at each of these.
        split: Only these splits, as in "train,val".
        format: "png" or "jpeg".
        bands: One band, or those for red, green and blue, counted from 1.
        settings: How to read the labels, by dotted key, and `data.stretch` or `data.value_range`.
        overwrite: Also replace edited files, and the tiles of other scenes or settings.

    Returns:
        For each split, its `folder` and the numbers of `scenes`, of `tiles`, and of scenes `reused` from an
        earlier call.

    Example:
        >>> rretina.crop("DOTA", "tiles", size=1024)[0].tiles
    """
    if size < 32:
        raise UserError(f"--size must be 32 or more, but is {size}.")
    if format not in ("png", "jpeg"):
        raise UserError(f"format must be 'png' or 'jpeg', but is {format!r}.")
    options = label_options(settings, "data.stretch", "data.value_range")
    radiometry = options.radiometry._replace(bands=tuple(bands) if bands else None)
    if radiometry.channels != 3:
        raise UserError(
            f"PNG and JPEG tiles hold one band or three, and not {radiometry.channels}. To use these bands, train on "
            "the scenes with --set data.bands=..., which cuts its own tiles."
        )
    tiling = Tiling(size, overlap, tuple(map(float, scales)), format, *radiometry)
    with attribute_errors_to(Path(out)):
        return list(crop_dataset(Path(data), Path(out), tiling, split, options, overwrite))
