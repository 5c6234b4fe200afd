"""Boxes of five numbers, whose files do not say what the numbers mean."""

from pathlib import Path

import numpy as np

from rretina._errors import UserError
from rretina.datasets.formats.class_field import class_and_flag
from rretina.datasets.formats.common import AmbiguousFileError, Context, Format, Labels
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.row_shapes import RowShape, most_rows
from rretina.datasets.formats.yolo_names import class_name
from rretina.datasets.text import is_number, read_table
from rretina.geometry import boxes_to_polygons
from rretina.structures import PLAIN

# The radians, clockwise on screen, in one unit of each convention's angle.
_ANGLE_UNITS = {"xywhr": 1.0, "xywhd": np.pi / 180, "detectron2": -np.pi / 180, "odtk": -1.0}
LARGEST_FRACTION = 2  # A cut object may reach beyond the image, and no file in pixels has only boxes this small.
_FULL_TURN = 2 * np.pi + 0.01


def five_number_polygons(boxes: np.ndarray, path: Path, context: Context) -> np.ndarray:
    """The corners [N,4,2] of boxes [N,5] in pixels, by the convention that the user named."""
    convention = _convention(path, context)
    boxes = np.array(boxes, np.float64).reshape(-1, 5)
    if abs(_ANGLE_UNITS[convention]) == 1 and (np.abs(boxes[:, 4]) > _FULL_TURN).any():
        cause = f"--box-format {convention} is in radians, but angles here exceed a full turn. For degrees, use"
        raise AmbiguousFileError(path, f"{cause} xywhd (clockwise) or detectron2 (anticlockwise).")
    if convention == "odtk":
        boxes[:, :2] += boxes[:, 2:4] / 2
    boxes[:, 4] *= _ANGLE_UNITS[convention]
    return boxes_to_polygons(boxes)


def _convention(path: Path, context: Context) -> str:
    if context.options.box_format is None:
        raise AmbiguousFileError(
            path,
            "its boxes have five numbers, and the file does not say what they mean. Name that with --box-format: "
            "xywhr (centre, sides, radians clockwise), xywhd (degrees clockwise), detectron2 (degrees anticlockwise) "
            "or odtk (top-left corner, sides, radians anticlockwise).",
        )
    return context.options.box_format


def has_five_numbers(file: LabelFile) -> bool:
    """Whether a text file's rows are a class and five numbers, with the class first or last."""
    return most_rows(file, _class_is_first) or most_rows(file, _class_is_last)


def _class_is_first(row: RowShape) -> bool:
    return not row.after and (len(row.numbers) == 6 or (len(row.numbers) == 5 and bool(row.before)))


def _class_is_last(row: RowShape) -> bool:
    return not row.before and len(row.numbers) == 5 and bool(row.after) and sum(map(is_number, row.after)) < 2


def read_five_numbers(file: LabelFile, image: Path | None, context: Context, in_pixels: bool | None = None) -> Labels:
    """Without `in_pixels`, the size of the numbers tells pixels from fractions of the image's size."""
    _convention(file.path, context)
    class_first = most_rows(file, _class_is_first)
    form = "class x y width height angle" if class_first else "x y width height angle class [difficult]"
    table = read_table(file.path, 5, context.problems, form, class_first, file.text)
    if in_pixels is None:
        in_pixels = not _mostly_fractions(table.numbers)
    kept, names, flags = [], [], []
    for row, (box, text) in enumerate(zip(table.numbers.tolist(), table.texts, strict=True)):
        try:
            _check_box(box, in_pixels)
            name, flag = (_leading_class(text, file, context), PLAIN) if class_first else class_and_flag(text, context)
        except UserError:
            raise
        except ValueError as error:
            context.problems.add(file.path, table.lines[row], f"{error}. Write the line as `{form}`.")
        else:
            kept.append(row)
            names.append(name)
            flags.append(flag)
    width, height = (1, 1) if in_pixels else size_for_fractions(file.path, image)
    polygons = five_number_polygons(table.numbers[kept] * (width, height, width, height, 1), file.path, context)
    return Labels("Five-number boxes", polygons, names, flags, table.lines[kept])


def _mostly_fractions(boxes: np.ndarray) -> bool:
    small = np.abs(boxes[:, :4]).max(axis=1) <= LARGEST_FRACTION
    return bool(2 * small.sum() > len(boxes))


def _check_box(box: list[float], in_pixels: bool) -> None:
    if min(box[2:4]) < 0:
        raise ValueError(f"the box has a negative side ({box[2]:g} x {box[3]:g})")
    is_small = max(map(abs, box[:4])) <= LARGEST_FRACTION
    if is_small and in_pixels and any(box[:4]):
        raise ValueError("expected pixels, but these look like fractions of the image's size")
    if not is_small and not in_pixels:
        raise ValueError("expected fractions of the image's size, but these look like pixels")


def _leading_class(text: str, file: LabelFile, context: Context) -> str:
    if is_number(text):
        return class_name(float(text.replace(",", ".")), file.path, context)
    name, _ = class_and_flag(f"{text} 0" if text else "", context)
    return name


def size_for_fractions(path: Path, image: Path | None) -> tuple[int, int]:
    """The (width, height) by which the numbers of a label file are multiplied."""
    from rretina.images.header import read_header

    if image is None:
        raise AmbiguousFileError(
            path, "its numbers are fractions of the image's size, but the image is missing. Add it."
        )
    header = read_header(image)
    return header.width, header.height


FIVE_NUMBERS = Format("five-numbers", (".txt",), has_five_numbers, read_five_numbers)
