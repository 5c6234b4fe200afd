"""How the library reports: through the `rretina` logger, and with progress bars where its info lines are wanted."""

import logging
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

logger = logging.getLogger("rretina")


def track[T](items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    """Yield `items` under a progress bar, which shows on terminals only."""
    console = Console(stderr=True)
    if not (console.is_terminal and logger.isEnabledFor(logging.INFO)):
        yield from items
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=Console().is_terminal) as progress:
        yield from progress.track(items, total=total, description=description)
