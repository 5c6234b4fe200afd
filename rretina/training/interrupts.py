"""Letting a KeyboardInterrupt stop training between two steps, with no signal handler."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from rretina._log import logger

_POLL_SECONDS = 0.1  # A signal that another thread receives does not wake this one.


def run_until_interrupted[T](work: Callable[[Callable[[], bool]], T]) -> T:
    """Call `work` with a function that says whether the user has interrupted.

    It runs in a thread of its own, so that the interrupt cannot land between an update and its bookkeeping.
    """
    interrupted = threading.Event()
    started = threading.Event()

    def run() -> T:
        started.wait()  # Until then, an interrupt would not be caught below.
        return work(interrupted.is_set)

    with ThreadPoolExecutor(1, thread_name_prefix="rretina-training") as pool:
        try:
            future = pool.submit(run)
            while not future.done():
                try:
                    started.set()
                    wait([future], _POLL_SECONDS)
                except KeyboardInterrupt:
                    interrupted.set()
                    logger.warning("Interrupted. Saving after this step.")
        finally:  # Whatever else ends the wait, such as a signal handler's exception, the work must end too.
            interrupted.set()
            started.set()
    return future.result()
