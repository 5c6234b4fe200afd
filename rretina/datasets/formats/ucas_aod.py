"""UCAS-AOD: four corners, then an angle and an upright box, which add nothing to them."""

import os
from pathlib import Path

import numpy as np

from rretina._names import scene_name
from rretina.datasets.discovery.folder_names import is_label_folder, is_split_folder
from rretina.datasets.formats.common import Context, Format, Labels
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.row_shapes import RowShape, most_rows
from rretina.datasets.text import is_number, read_table
from rretina.structures import PLAIN

FORM = "[class] x1 y1 x2 y2 x3 y3 x4 y4 theta x y width height"
_COUNT = 13


def _recognises(file: LabelFile) -> bool:
    return most_rows(file, _ends_with_its_bounds)


def _ends_with_its_bounds(row: RowShape) -> bool:
    """An outline of six points after a class number has 13 numbers too, but does not end with a box around itself."""
    if len(row.numbers) != _COUNT or row.after:
        return False
    corners, (left, top, width, height) = np.reshape(row.numbers[:8], (4, 2)), row.numbers[9:]
    spans = np.ptp(corners, axis=0)
    centre_offset = corners.mean(axis=0) - (left + width / 2, top + height / 2)
    fits = np.abs([centre_offset, spans - (width, height)]).max() <= spans.max() / 2
    return bool(fits and min(width, height) > 2)


def _read(file: LabelFile, image: Path | None, context: Context) -> Labels:
    table = read_table(file.path, _COUNT, context.problems, FORM, True, file.text)
    # With a number too many, the corners would be taken one field late.
    good = np.array([not any(map(is_number, text.split())) for text in table.texts], bool)
    for line in table.lines[~good]:
        context.problems.add(file.path, line, f"there are more than {_COUNT} numbers. Write the line as `{FORM}`.")
    words = [text for text, is_good in zip(table.texts, good, strict=True) if is_good]
    folder_class = "" if all(words) else _folder_class(file.path, context)
    names, polygons = [word or folder_class for word in words], table.numbers[good, :8].reshape(-1, 4, 2)
    return Labels("UCAS-AOD" if names else None, polygons, names, [PLAIN] * len(names), table.lines[good])


def _folder_class(path: Path, context: Context) -> str:
    folders = [folder.name for folder in Path(os.path.abspath(path)).parents if folder.name]
    name = next((name for name in folders if not (is_label_folder(name) or is_split_folder(name))), "object")
    if folders[:1] != [name]:
        context.note("file", f"without class names, read as the class {name!r}, which --rename can change", path)
    return scene_name(name).encode(errors="replace").decode()


UCAS_AOD = Format("ucas-aod", (".txt",), _recognises, _read)
