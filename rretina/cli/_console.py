"""The one place that prints. Markup is off and control characters are escaped, so that users' names stay text."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rretina._log import logger

# C0 and C1 controls but for the line feed, and the marks that reverse the direction of the text after them.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_MAX_NAME_WIDTH, _UNLIMITED_WIDTH = 60, 1000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has gone, such as `head`, must not end the work."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def _escape_controls(text: str) -> Text:
    return Text(_CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text))


def say(message: str, style: str | None = None) -> None:
    _Console().print(_escape_controls(message), style=style, soft_wrap=True)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], title: str | None = None, total: Sequence[str] | None = None
) -> None:
    """The first column holds names, and the others numbers. A table with no rows is left out."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0 if len(headers) > 6 else (0, 1), pad_edge=False)
    table.add_column(headers[0], overflow="fold", max_width=_MAX_NAME_WIDTH)
    for header in headers[1:]:
        table.add_column(_escape_controls(header), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(_escape_controls(cell.replace("\n", "\\n")) for cell in row))
    if total:
        table.add_row(*total, style="bold")
    if table.row_count:
        say(f"\n{title}" if title else "")
        _Console(width=_UNLIMITED_WIDTH).print(table)  # To fit the console, rich would break names and cut numbers.


class _Handler(logging.Handler):
    """Info goes to standard output; warnings and errors go to standard error, marked as such."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            say(record.getMessage())
        else:
            message = _escape_controls(f"{record.levelname.lower()}: {record.getMessage()}")
            style = "yellow" if record.levelno == logging.WARNING else "red"
            _Console(stderr=True).print(message, style=style, soft_wrap=True)


@contextmanager
def printing_log() -> Iterator[None]:
    """Print what the library logs."""
    handler, level, propagate = _Handler(), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
