"""Which tile each sample shows. A sample depends only on the seed and its index in the whole run."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rretina._errors import UserError
from rretina._log import logger
from rretina.config import Config
from rretina.structures import DIFFICULT, PLAIN
from rretina.tiles.files import read_tile
from rretina.tiles.labels import Tile
from rretina.training.data.augment import Choice, recolour, sample_views, warp_pixels
from rretina.training.data.pyramid import without_needless_levels, worth_a_crop

_ORDER_STREAM, _SAMPLE_STREAM = 0, 1
_ALIGNMENT = 64


class Samples(NamedTuple):
    """K samples, with their objects one sample after another. One whose tile cannot be read is black and empty."""

    images: np.ndarray  # uint8 [K,S,S,C]
    readable: np.ndarray  # bool [K]
    counts: np.ndarray  # int32 [K]: the objects of each
    boxes: np.ndarray  # float32 [N,5]; one with a front has its angle toward that
    labels: np.ndarray  # int32 [N]
    ignore: np.ndarray  # bool [N]


class Sampler:
    """An epoch shows every tile that has objects and a fresh fraction of the empty ones, a tile as many times as it
    takes for its crops to add up to its area."""

    def __init__(self, tiles: Sequence[Tile], config: Config) -> None:
        tiles = without_needless_levels(tiles, config.input_size)
        self._tiles, self._config = tiles, config
        self._pad_value = config.input.pad_value
        self.image_shape = config.input_size, config.input_size, config.input.channels
        self._reported: set[str] = set()
        flags = (PLAIN, DIFFICULT) if config.data.train_difficult else (PLAIN,)
        learnable = [np.isin(tile.objects.flags, flags) for tile in tiles]
        has_objects = np.array([rows.any() for rows in learnable])
        if not has_objects.any():
            raise UserError("Every training object is flagged as difficult: set data.train_difficult=True.")
        crops = [max(1, round(tile.width * tile.height / config.input_size**2)) for tile in tiles]
        visits = np.repeat(np.arange(len(tiles)), crops)
        self._full, self._empty = visits[has_objects[visits]], visits[~has_objects[visits]]
        self._empty_count = math.ceil(len(self._empty) * config.data.empty_share)
        self.epoch_size = len(self._full) + self._empty_count
        self._order = functools.lru_cache(maxsize=4)(self._shuffle_epoch)

        masks = zip(learnable, worth_a_crop(tiles, config), tiles, strict=True)
        rows = [np.flatnonzero(learned & worth & tile.best_view) for learned, worth, tile in masks]
        self._object_tiles = np.repeat(np.arange(len(tiles)), [len(tile_rows) for tile_rows in rows])
        self._object_rows = np.concatenate(rows)
        labels = np.concatenate([tile.objects.labels[tile_rows] for tile, tile_rows in zip(tiles, rows, strict=True)])
        self._object_odds = np.cumsum(np.bincount(labels)[labels].astype(float) ** -config.augment.class_balance)

    def _shuffle_epoch(self, epoch: int) -> np.ndarray:
        random = np.random.default_rng([self._config.train.seed, _ORDER_STREAM, epoch])
        return random.permutation(np.concatenate([self._full, random.permutation(self._empty)[: self._empty_count]]))

    def _choose(self, index: int) -> Choice:
        random = np.random.default_rng([self._config.train.seed, _SAMPLE_STREAM, index])
        if random.random() < self._config.augment.object_crops and len(self._object_odds):
            object_index = np.searchsorted(self._object_odds, random.random() * self._object_odds[-1])
            return Choice(self._tiles[self._object_tiles[object_index]], self._object_rows[object_index], random)
        epoch, position = divmod(index, self.epoch_size)
        return Choice(self._tiles[self._order(epoch)[position]], None, random)

    def get_tile_names(self, step: int) -> list[str]:
        """The tiles in the global batch of a step, counted from 0."""
        size = self._config.train.batch_size
        return [self._choose(index).tile.name for index in range(step * size, (step + 1) * size)]

    def samples(self, indices: Sequence[int]) -> Samples:
        """Pixels push the interpreter out of the CPU's caches, and it then holds the GIL several times as long. So the
        Python work of all these samples is done in one go, before any pixels."""
        choices = list(map(self._choose, indices))
        views = sample_views(choices, self._config)
        images, readable = _allocate_aligned((len(choices), *self.image_shape)), np.ones(len(choices), bool)
        work = list(zip(choices, views.warps, images, strict=True))
        for number, ((tile, _, _), warp, image) in enumerate(work):
            try:
                warp_pixels(read_tile(tile.path), warp, self._pad_value, image)
            except UserError as error:
                image[:], readable[number] = 0, False
                if tile.name not in self._reported:
                    self._reported.add(tile.name)
                    logger.warning(f"Training goes on without tile {tile.name}: {error}")
        if views.colours is not None:
            recolour(images, views.colours)
        kept = readable[views.samples]
        return Samples(
            images,
            readable,
            np.bincount(views.samples[kept], minlength=len(choices)).astype(np.int32),
            views.boxes[kept].astype(np.float32),
            views.labels[kept].astype(np.int32),
            views.ignore[kept],
        )


def _allocate_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """TensorFlow takes such an array as it is. Any other it copies, and holds the GIL meanwhile."""
    block = np.empty(math.prod(shape) + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][: math.prod(shape)].reshape(shape)
