"""ICDAR's text boxes: four corners, then a transcription, which is not a class."""

import re
from pathlib import Path

import numpy as np

from rretina.datasets.formats.common import Context, Format, Labels
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.text import read_table, split_lines
from rretina.structures import IGNORED, PLAIN

FORM = "x1,y1,x2,y2,x3,y3,x4,y4,transcription"
PREFIX = "gt_"
TITLE = "ICDAR"
_UNREADABLE = "###"
_NUMBER = r'[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"?'
_CORNERS = rf'[ \t"]*(?:{_NUMBER}(?:[ \t]*[,;|][ \t]*|[ \t]+)"?){{7}}{_NUMBER}'
_ROW = re.compile(rf"({_CORNERS})(?:[,;|\s](.*))?")
# The multilingual sets put the script before the transcription.
_IGNORED_TEXT = re.compile(rf'[\s"]*(?:[^\W\d]+[,;]\s*"?)?{_UNREADABLE}[\s",;]*')
_COMMA_ROW = re.compile(rf'\s*(?:"?{_NUMBER}, ?){{8}}')


def has_unreadable_word(file: LabelFile) -> bool:
    if _UNREADABLE not in file.text:
        return False
    rows = (_ROW.fullmatch(line) for line in split_lines(file.text) if _UNREADABLE in line)
    return any(row and _IGNORED_TEXT.fullmatch(row[2] or "") for row in rows)


def has_comma_rows(file: LabelFile) -> bool:
    """Together with the prefix of its name, this tells a file that has no `###`."""
    return "," in file.text and any(map(_COMMA_ROW.match, split_lines(file.text)))


def _read(file: LabelFile, image: Path | None, context: Context) -> Labels:
    # A transcription may hold any separator or comment mark, so it is cut off before the numbers are read.
    lines, ignored = split_lines(file.text), set()
    for index, line in enumerate(lines):
        if row := _ROW.fullmatch(line):
            lines[index] = row[1].replace(",", " ")
            if _IGNORED_TEXT.fullmatch(row[2] or ""):
                ignored.add(index + 1)
        elif line.rstrip().endswith(_UNREADABLE):
            ignored.add(index + 1)
    table = read_table(file.path, 8, context.problems, FORM, content="\n".join(lines))
    flags = np.where(np.isin(table.lines, list(ignored)), IGNORED, PLAIN).tolist()
    return Labels(TITLE if flags else None, table.numbers.reshape(-1, 4, 2), ["text"] * len(flags), flags, table.lines)


ICDAR = Format("icdar", (".txt",), has_unreadable_word, _read)
