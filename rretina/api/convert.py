"""`rretina.convert`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rretina._errors import UserError
from rretina._files import check_outside
from rretina._log import logger
from rretina._outputs import OutputDirectory
from rretina.api._settings import label_options
from rretina.datasets.convert import WRITTEN_FORMATS, stage_dataset
from rretina.datasets.load import read_dataset


class ConvertResult(NamedTuple):
    path: Path
    scenes: int
    objects: int


def convert(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    to: str,
    *,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> ConvertResult:
    """Write a data set in another label format, with copies of its images, and keep its splits.

    Args:
        data: A data set in any format.
        out: A new or empty directory.
        to: "dota", "yolo", "coco", "labelme", "cvat" or "label-studio".
        split: Only these splits, as in "train,val".
        settings: Config keys for reading labels and images, as in {"data.box_format": "xywhd"}.
        overwrite: Write into a directory that holds files. Those with the same names, and those of an earlier
            conversion, are replaced.

    Returns:
        The directory's `path`, and the numbers of `scenes` and `objects` written.

    Example:
        >>> rretina.convert("DOTA", "for-yolo", to="yolo").objects
    """
    if to not in WRITTEN_FORMATS:
        raise UserError(f"Cannot write the format {to!r}. Choose one of {', '.join(WRITTEN_FORMATS)}.")
    check_outside(Path(out), Path(data))
    options = label_options(settings, "data.bands", "data.stretch", "data.value_range")
    dataset = read_dataset(Path(data), split, need_images=False, unique_names=False, options=options)
    logger.info(dataset.files.summary())
    inputs = (path for scene in dataset.scenes for path in (scene.image, scene.source))
    with OutputDirectory(Path(out), "convert", overwrite, inputs) as output:
        output.check_empty()
        warnings = stage_dataset(output, dataset, to, options.radiometry)
        output.commit()
    for warning in [*dataset.warnings, *warnings]:
        logger.warning(warning)
    return ConvertResult(Path(out), len(dataset.scenes), sum(len(scene.objects) for scene in dataset.scenes))
