"""What a detector needs from whatever runs the network. Tiling, NMS and merging know no more than this."""

from typing import NamedTuple, Protocol

import numpy as np

from rretina.config import Config

# Batching pays on a CPU only while a tile is so small that the cost of starting each op shows.
_BATCH_PIXELS = {"CPU": 512**2, "GPU": 8 * 800**2}
_MAX_BATCH = 32


class Candidates(NamedTuple):
    """A tile's boxes before NMS, best first: boxes [K,5] in its pixels, scores [K] and integer labels [K].

    A model with a heading output adds headings [K], which mean nothing for a class without a front.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    headings: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Candidates:
        headings = None if self.headings is None else self.headings[rows]
        return Candidates(self.boxes[rows], self.scores[rows], self.labels[rows], headings)


class Runtime(Protocol):
    config: Config  # The model's classes, tiling, input and thresholds.
    device: str  # For messages: "CPU", "GPU" or "2 GPUs".
    batch_size: int  # The most tiles in one call.
    fixed_size: bool  # Whether every tile must be padded to `config.data.tile_size`.
    own_nms: bool  # Whether its boxes have been through the model's own NMS, so that a lone tile needs no merging.

    def __call__(self, tiles: np.ndarray, min_score: float) -> list[Candidates]:
        """uint8 [B,S,S,C] -> each tile's best `predict.candidates` boxes. A full device raises MemoryError."""


def default_batch_size(config: Config, device: str) -> int:
    fitting = min(max(_BATCH_PIXELS[device] // config.data.tile_size**2, 1), _MAX_BATCH)
    return config.predict.batch_size or fitting
