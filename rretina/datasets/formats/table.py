"""The table of label formats. A new format is a file in this folder and a row here."""

from rretina._errors import UserError
from rretina._messages import did_you_mean
from rretina.datasets.formats import (
    coco,
    cvat,
    dota,
    fair1m,
    five_numbers,
    hrsc,
    icdar,
    label_studio,
    labelme,
    soda_a,
    ucas_aod,
    vector,
    voc,
    yolo,
)
from rretina.datasets.formats.common import Format
from rretina.datasets.formats.label_file import LabelFile

# A file is of the first format that recognises it, so one that extends another stands before it.
_ROWS: tuple[Format, ...] = (
    icdar.ICDAR,
    ucas_aod.UCAS_AOD,
    yolo.YOLO,
    yolo.YOLO_PIXELS,
    five_numbers.FIVE_NUMBERS,
    dota.DOTA,
    fair1m.FAIR1M,
    voc.RSDD,
    voc.VOC,
    hrsc.HRSC,
    cvat.CVAT,
    soda_a.SODA_A,
    coco.COCO,
    labelme.LABELME,
    label_studio.LABEL_STUDIO,
    vector.VECTOR,
)
FORMATS = {row.name: row for row in _ROWS if row is not five_numbers.FIVE_NUMBERS}  # --box-format names that one.
LABEL_SUFFIXES = frozenset(suffix for row in _ROWS for suffix in row.suffixes)


def format_named(name: str) -> Format:
    if name not in FORMATS:
        choices = ", ".join(sorted(FORMATS))
        raise UserError(f"There is no label format {name!r}.{did_you_mean(name, FORMATS)} The choices: {choices}.")
    return FORMATS[name]


def formats_with(suffix: str) -> list[Format]:
    return [row for row in FORMATS.values() if suffix.lower() in row.suffixes]


def recognise(file: LabelFile) -> Format | None:
    """The format that a file shows itself to be of, if any."""
    suffix = file.path.suffix.lower()
    return next((row for row in _ROWS if suffix in row.suffixes and row.recognises and row.recognises(file)), None)
