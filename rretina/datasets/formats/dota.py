"""DOTA 1.0, 1.5 and 2.0 text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from rretina._names import class_key, parse_tile_name
from rretina.datasets.formats.class_field import class_and_flag
from rretina.datasets.formats.common import AmbiguousFileError, Context, Format, Labels
from rretina.datasets.formats.five_numbers import has_five_numbers, read_five_numbers
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.row_shapes import RowShape, most_rows
from rretina.datasets.formats.writing import image_files, in_folder
from rretina.datasets.scenes import Scene
from rretina.datasets.text import Table, read_table
from rretina.geometry.polygons import clockwise, visible_fraction
from rretina.structures import DIFFICULT, IGNORED, Objects

FORM = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]"
_LABEL_FOLDER = "labelTxt"
_GSD = re.compile(r"(?:^|[\r\n])gsd ?: ?(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)[ \t]*(?:[\r\n]|$)", re.IGNORECASE)
_HEADER_LENGTH = 300
_GSD_RANGE = 0.001, 1000  # Metres a pixel. Some official files give degrees, such as 1.3e-06.
_MMROTATE_VISIBLE = 0.7
_NO_CLASS_NAMES = (
    "its rows have no class name after the corners, so the format is ambiguous. Name it with --label-format: "
    "yolo-pixels (a class number, then corners in pixels), dota (corners, then a class number), "
    "ucas-aod (corners and five more numbers) or icdar (corners of text)."
)


def _read(file: LabelFile, image: Path | None, context: Context) -> Labels:
    if context.options.box_format and has_five_numbers(file):
        return read_five_numbers(file, image, context)
    if context.options.label_format is None and _has_no_class_names(file, context):
        raise AmbiguousFileError(file.path, _NO_CLASS_NAMES)
    table = read_table(file.path, 8, context.problems, FORM, content=file.text)
    name_of, flag_of, causes = {}, {}, {}
    for text in dict.fromkeys(table.texts):
        try:
            name_of[text], flag_of[text] = class_and_flag(text, context)
        except ValueError as error:
            causes[text] = f"{error}. Write the line as `{FORM}`."
    good = np.ones(len(table.texts), bool)
    for row, text in enumerate(table.texts if causes else ()):
        if text in causes:
            good[row] = False
            context.problems.add(file.path, table.lines[row], causes[text])
    if causes:
        table = Table(table.numbers[good], [text for text in table.texts if text in name_of], table.lines[good])
    names, flags = list(map(name_of.__getitem__, table.texts)), list(map(flag_of.__getitem__, table.texts))
    labels = Labels("DOTA" if names else None, table.numbers.reshape(-1, 4, 2), names, flags, table.lines)
    if IGNORED in flag_of.values():
        labels = _with_mmrotate_flags(labels, file.path, context)
    return labels._replace(gsd=_gsd(file.text))


def _has_no_class_names(file: LabelFile, context: Context) -> bool:
    """A number counts as a name where the user listed it, or where it is whole and a difficult flag follows."""

    def is_unnamed(row: RowShape) -> bool:
        if row.before or row.after or len(row.numbers) < 8:
            return False
        name, flag = row.numbers[8:9], row.numbers[9:]
        is_listed = bool(name) and class_key(f"{name[0]:g}") in context.known
        return not (is_listed or (flag in ([0], [1], [2]) and name[0] % 1 == 0))

    return most_rows(file, is_unnamed)


def _gsd(text: str) -> float | None:
    found = _GSD.search(text[:_HEADER_LENGTH])
    gsd = float(found[1].replace(",", ".")) if found else 0.0
    return gsd if _GSD_RANGE[0] <= gsd <= _GSD_RANGE[1] else None


def _with_mmrotate_flags(labels: Labels, path: Path, context: Context) -> Labels:
    """mmrotate, whose tile names hold their size, gives flag 2 to cut objects that it trains on."""
    tile = parse_tile_name(path.stem)
    if tile is None or not tile.factor_is_size:
        return labels
    cut = np.array(labels.flags) == IGNORED
    if path.parent.name == _LABEL_FOLDER:  # Our own commands write here, and their 2 means ignored.
        visible = visible_fraction(clockwise(labels.polygons), 0, 0, tile.factor, tile.factor)
        cut &= (visible >= _MMROTATE_VISIBLE - 1e-3) & (visible < 1 - 1e-9)
    for line in labels.locations[cut]:
        context.note("object", "with mmrotate's flag 2, for cut, read as difficult", f"{path}, line {line}")
    return labels._replace(flags=np.where(cut, DIFFICULT, labels.flags).tolist())


def one_word(name: str) -> str:
    """A class name that every reader of DOTA text takes as one field."""
    return "-".join(name.translate(str.maketrans(',;|"\uff0c', "     ")).split()).lstrip("#/") or "-"


def dota_text(objects: Objects, classes: Sequence[str]) -> str:
    names = [one_word(name) for name in classes]
    corners = (objects.polygons.reshape(-1, 8).round(4) + 0.0).tolist()
    line = "%.12g " * 8 + "%s %d\n"
    rows = zip(corners, objects.labels.tolist(), objects.flags.tolist(), strict=True)
    return "".join(line % (*numbers, names[label], flag) for numbers, label, flag in rows)


def _write(
    folders: Mapping[str, Sequence[Scene]], classes: Sequence[str], warnings: list[str]
) -> Iterator[tuple[str, str | Path]]:
    for split, scenes in folders.items():
        for scene in scenes:
            yield in_folder(split, _LABEL_FOLDER, f"{scene.name}.txt"), dota_text(scene.objects, classes)
        yield from image_files(scenes, in_folder(split, "images"))


# The last of the text formats: a file that is of no other gets DOTA's messages about its lines.
DOTA = Format("dota", (".txt",), lambda file: True, _read, write=_write)
