"""One runtime made of several, each on its own device."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

import numpy as np

from rretina.inference.runtimes.protocol import Candidates, Runtime


class MultiDeviceRuntime:
    """Gives each device an equal part of a batch. A tile's result does not depend on which device gets it."""

    def __init__(self, runtimes: Sequence[Runtime]) -> None:
        first, self._runtimes = runtimes[0], runtimes
        self.config, self.fixed_size, self.own_nms = first.config, first.fixed_size, first.own_nms
        self.device, self.batch_size = f"{len(runtimes)} {first.device}s", first.batch_size * len(runtimes)

    def __call__(self, tiles: np.ndarray, min_score: float) -> list[Candidates]:
        size = math.ceil(len(tiles) / len(self._runtimes))
        parts = [tiles[start : start + size] for start in range(0, len(tiles), size)]
        with ThreadPoolExecutor(len(parts), thread_name_prefix="rretina-device") as pool:
            results = pool.map(
                lambda runtime, *arguments: runtime(*arguments), self._runtimes, parts, repeat(min_score)
            )
            return list(chain.from_iterable(results))


def spread(runtimes: Sequence[Runtime]) -> Runtime:
    """`runtimes` hold the same model."""
    return MultiDeviceRuntime(runtimes) if runtimes[1:] else runtimes[0]
