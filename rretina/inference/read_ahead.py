"""Running a generator in a thread, a bounded number of items ahead of its consumer."""

from collections.abc import Generator
from contextlib import closing
from queue import SimpleQueue
from threading import Thread


def read_ahead[T](items: Generator[T], depth: int) -> Generator[T]:
    """Yield `items`, which must not be None or exceptions, and raise what they raise. Closing this closes them."""
    # A KeyboardInterrupt can leave the locks of an executor or a `Queue` held, and the clean-up would then deadlock.
    permits: SimpleQueue[None] = SimpleQueue()
    results: SimpleQueue[T | BaseException | None] = SimpleQueue()
    is_closed = False

    def read_items() -> None:
        try:
            with closing(items):  # In this thread, since GDAL's state belongs to one.
                for item in items:
                    results.put(item)
                    permits.get()
                    if is_closed:
                        break
            results.put(None)
        except BaseException as error:
            results.put(error)

    for _ in range(depth - 1):
        permits.put(None)
    reader = Thread(target=read_items, name="rretina-reader", daemon=True)
    reader.start()
    try:
        while (result := results.get()) is not None:
            if isinstance(result, BaseException):
                raise result
            permits.put(None)
            yield result
    finally:
        is_closed = True
        permits.put(None)
        reader.join()
