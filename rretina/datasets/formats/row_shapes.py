"""A first look at a text label file: how many numbers its rows have, and where their words stand."""

from collections.abc import Callable
from itertools import islice, takewhile
from typing import NamedTuple

from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.text import data_rows, is_number

_SAMPLED_ROWS = 5


class RowShape(NamedTuple):
    """A row's first run of numbers, and the fields before and after it."""

    before: list[str]
    numbers: list[float]
    after: list[str]


def most_rows(file: LabelFile, test: Callable[[RowShape], bool]) -> bool:
    """Whether at least half of the first rows pass, so that one broken line does not decide the format."""
    shapes = file.parsed(_first_shapes)
    return bool(shapes) and 2 * sum(map(test, shapes)) >= len(shapes)


def _first_shapes(file: LabelFile) -> list[RowShape]:
    shapes = []
    for fields in islice(data_rows(file.text), _SAMPLED_ROWS):
        before = list(takewhile(lambda word: not is_number(word), fields))
        numbers = [float(word.replace(",", ".")) for word in takewhile(is_number, fields[len(before) :])]
        shapes.append(RowShape(before, numbers, fields[len(before) + len(numbers) :]))
        if len(shapes) == 1 and not before and len(numbers) == 8 and len(fields) > 8:
            break  # Corners and a word leave no doubt, and most data sets are spared the rest.
    return shapes
