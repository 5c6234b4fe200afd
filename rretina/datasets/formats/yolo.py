"""YOLO text: a class number, then four corners or a longer outline, as fractions of the image's size or in pixels."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rretina._errors import UserError
from rretina._messages import counted
from rretina.datasets.formats.common import AmbiguousFileError, Context, Format, Labels
from rretina.datasets.formats.five_numbers import has_five_numbers, read_five_numbers, size_for_fractions
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.row_shapes import RowShape, most_rows
from rretina.datasets.formats.shapes import quadrilateral
from rretina.datasets.formats.values import to_number
from rretina.datasets.formats.writing import image_files, in_folder, scene_size
from rretina.datasets.formats.yolo_names import class_name
from rretina.datasets.scenes import Scene
from rretina.datasets.text import read_table
from rretina.structures import IGNORED, PLAIN, Objects

FORM = "class_index x1 y1 x2 y2 x3 y3 x4 y4"
_FARTHEST = 5  # Corners are fractions of the image's sides, and those of a cut object lie outside it.


def _recognises(file: LabelFile) -> bool:
    return most_rows(file, _has_fractions) or most_rows(file, _is_upright_box)


def _has_fractions(row: RowShape) -> bool:
    return not row.before and not row.after and len(row.numbers) >= 8 and max(map(abs, row.numbers[1:8])) <= _FARTHEST


def _is_upright_box(row: RowShape) -> bool:
    return not row.before and not row.after and len(row.numbers) == 5 and 0 <= row.numbers[1] < 1


def _read(file: LabelFile, image: Path | None, context: Context, in_pixels: bool) -> Labels:
    if has_five_numbers(file):
        return read_five_numbers(file, image, context, in_pixels)
    if most_rows(file, _is_upright_box):
        raise AmbiguousFileError(file.path, "no oriented boxes. YOLO's plain format has no angles: export as YOLO-OBB.")
    if not in_pixels and not most_rows(file, _has_fractions) and most_rows(file, lambda row: len(row.numbers) >= 8):
        cause = "YOLO corners are fractions of the image's size, but these are not. For pixels, use --label-format"
        raise AmbiguousFileError(file.path, f"{cause} yolo-pixels.")
    table = read_table(file.path, 9, context.problems, FORM, content=file.text)
    size = (1, 1) if in_pixels or not table.texts else size_for_fractions(file.path, image)
    polygons, kept, names = table.numbers[:, 1:].reshape(-1, 4, 2) * size, [], []
    for row, (numbers, rest) in enumerate(zip(table.numbers.tolist(), table.texts, strict=True)):
        try:
            coordinates = numbers[1:] + _more_coordinates(rest)
            if not in_pixels and max(map(abs, coordinates)) > _FARTHEST:
                raise ValueError("YOLO corners are fractions of the image's size, from 0 to 1. Divide them by its size")
            if rest:
                polygons[row] = quadrilateral(np.reshape(coordinates, (-1, 2)) * size)
            names.append(class_name(numbers[0], file.path, context))
            kept.append(row)
        except UserError:
            raise
        except ValueError as error:
            context.problems.add(file.path, table.lines[row], f"{error}.")
    title = "YOLO in pixels" if in_pixels else "YOLO-OBB"
    return Labels(title if kept else None, polygons[kept], names, [PLAIN] * len(kept), table.lines[kept])


def _more_coordinates(rest: str) -> list[float]:
    """Those of an outline's points after the fourth."""
    words = rest.split()
    if len(words) % 2:
        raise ValueError(f"the line goes on after its last point. Write it as `{FORM}`")
    return [to_number(word, "each coordinate of an outline") for word in words]


def yolo_text(objects: Objects, width: int, height: int) -> str:
    fractions = (objects.polygons / (width, height)).reshape(-1, 8).tolist()
    line = "%d" + " %.9g" * 8 + "\n"
    return "".join(line % (label, *numbers) for label, numbers in zip(objects.labels.tolist(), fractions, strict=True))


def _write(
    folders: Mapping[str, Sequence[Scene]], classes: Sequence[str], warnings: list[str]
) -> Iterator[tuple[str, str | Path]]:
    import yaml

    flagged = ignored = outside = 0
    for split, scenes in folders.items():
        for scene in scenes:
            size, objects = scene_size(scene), scene.objects
            yield in_folder("labels", split, f"{scene.name}.txt"), yolo_text(objects, *size)
            flagged += int((objects.flags != PLAIN).sum())
            ignored += int((objects.flags == IGNORED).sum())
            outside += int(((objects.polygons < 0) | (objects.polygons > size)).any(axis=(1, 2)).sum())
        yield from image_files(scenes, in_folder("images", split))
    document = _split_keys(list(folders)) | {"names": dict(enumerate(classes))}
    yield "data.yaml", yaml.safe_dump(document, allow_unicode=True, sort_keys=False)
    lost = "lost the difficult or ignored flag, which YOLO-OBB cannot hold"
    notes = (
        (flagged, f"{lost}, so {ignored:,} that were ignored will be trained on" if ignored else lost),
        (outside, "kept corners outside the image, below 0 or above 1, which some YOLO tools refuse"),
    )
    warnings += [f"{counted(count, 'object')} {note}." for count, note in notes if count]
    if "val" not in folders:
        warnings.append("There is no val split, and Ultralytics needs one, so data.yaml names other images for it.")


def _split_keys(splits: Sequence[str]) -> dict[str, object]:
    """Ultralytics refuses a YAML without both `train` and `val`."""
    keys: dict[str, object] = {split or "train": in_folder("images", split) for split in splits}
    others = [in_folder("images", split) for split in splits if split not in ("val", "test")]
    keys.setdefault("train", keys.get("trainval") or (others[0] if len(others) == 1 else others) or None)
    train = keys["train"]
    keys.setdefault("val", list(train) if isinstance(train, list) else train or keys.get("test"))
    return keys


YOLO = Format("yolo", (".txt",), _recognises, partial(_read, in_pixels=False), write=_write)
YOLO_PIXELS = Format("yolo-pixels", (".txt",), None, partial(_read, in_pixels=True))
