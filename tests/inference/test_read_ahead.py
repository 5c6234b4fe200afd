import subprocess
import sys
import threading

import pytest

from rretina.inference.read_ahead import read_ahead

INTERRUPT_REPEATEDLY = """
import itertools, random, signal
from contextlib import closing, suppress
from rretina.inference.read_ahead import read_ahead

signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
for _ in range(2000):
    with suppress(KeyboardInterrupt), closing(read_ahead((index for index in itertools.count()), 64)) as items:
        next(items)
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
        for item in items:
            pass
"""


def test_read_ahead_bounds_depth_and_closes_items_in_reader_thread():
    produced, closing_threads = [], []

    def generate():
        try:
            for index in range(100):
                produced.append(index)
                yield index
        finally:
            closing_threads.append(threading.current_thread().name)

    items = read_ahead(generate(), 3)
    assert [next(items), next(items)] == [0, 1]
    items.close()
    assert len(produced) <= 2 + 3 and closing_threads == ["rretina-reader"]


def test_read_ahead_raises_error_after_earlier_items():
    items = read_ahead((1 / divisor for divisor in (1, 2, 0)), 8)
    assert [next(items), next(items)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(items)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")
def test_read_ahead_does_not_deadlock_on_keyboard_interrupt():
    subprocess.run([sys.executable, "-c", INTERRUPT_REPEATEDLY], timeout=60, check=True)
