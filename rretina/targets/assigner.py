"""The anchor-target layer: which object each anchor learns. docs/geometry.md states the rules."""

# Without this, `inspect.signature` would evaluate the names that only type checkers import.
from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rretina._errors import UserError
from rretina.config import Config
from rretina.geometry import native
from rretina.geometry.arrays import as_boxes, as_rows
from rretina.geometry.backend import Backend, use_native
from rretina.targets.anchors import make_grid
from rretina.targets.rules import BACKGROUND, IGNORED_ANCHOR, PADDING_LABEL, Rules

if TYPE_CHECKING:
    import tensorflow as tf

__all__ = ["BACKGROUND", "IGNORED_ANCHOR", "TargetAssigner", "Targets"]


class Targets(NamedTuple):
    """NumPy values from a call, tensors from `in_graph`."""

    matches: Any  # int32 [A]: an object's row in `boxes`, BACKGROUND or IGNORED_ANCHOR
    invalid: Any  # how many boxes were left out, padding aside
    unmatched: Any  # how many valid objects got no anchor


class TargetAssigner:
    """Matches the anchors of a config's input size to the objects of one tile."""

    def __init__(self, cfg: Config, backend: Backend = "auto") -> None:
        use_native(backend)  # A back end that cannot be had is an error now, not in mid-training.
        self._backend = backend
        self._grid = make_grid(cfg, cfg.input_size)
        self._rules = Rules.of(cfg)

    @functools.cached_property
    def anchors(self) -> np.ndarray:
        """float32 [A,5]."""
        return self._grid.anchors()

    def __call__(self, boxes: ArrayLike, labels: ArrayLike, ignore: ArrayLike | None = None) -> Targets:
        """Assign boxes [N,5] with class indices [N].

        `ignore` is a bool mask [N] of the rows that are ignore regions, or boxes [K,5] of further regions.
        Padding is an invalid box with the label -1.
        """
        boxes, labels, ignore = _checked(boxes, labels, ignore)
        if not use_native(self._backend):
            return self._call_portable(boxes, labels, ignore)
        levels, shapes, offset = self._grid
        matches, counts = np.empty(self._grid.anchor_count, np.int32), np.zeros(2, np.int32)
        objects, grid = (boxes, labels, ignore, len(boxes)), (levels, len(levels), shapes, shapes.shape[1])
        native.call("assign", *objects, *grid, *self._rules, offset, matches, len(matches), counts)
        return Targets(matches, int(counts[0]), int(counts[1]))

    def in_graph(self, boxes: tf.Tensor, labels: tf.Tensor, ignore: tf.Tensor) -> Targets:
        """The same for tensors [N,5], [N] and bool [N], in tf.data or tf.function. It calls no Python when it runs."""
        import tensorflow as tf

        from rretina.geometry import ops

        if use_native(self._backend, in_graph=True):
            levels, shapes, offset = self._grid
            matches, invalid, unmatched = ops.assign(boxes, labels, ignore, levels, shapes, *self._rules, offset=offset)
        else:
            boxes = tf.cast(tf.convert_to_tensor(boxes, dtype_hint=tf.float64), tf.float64)
            matches, invalid, unmatched = self._portable(boxes, tf.cast(labels, tf.int64), tf.cast(ignore, tf.bool))
        return Targets(
            tf.ensure_shape(matches, [self._grid.anchor_count]),
            tf.ensure_shape(invalid, []),
            tf.ensure_shape(unmatched, []),
        )

    @functools.cached_property
    def _portable(self) -> Callable[..., tuple[tf.Tensor, tf.Tensor, tf.Tensor]]:
        from rretina.targets.portable import traced_assignment

        return traced_assignment(self._grid, self._rules)

    def _call_portable(self, boxes: np.ndarray, labels: np.ndarray, ignore: np.ndarray) -> Targets:
        # Checked here too, for the native back end's exception in place of one from inside a graph.
        objects = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:4] > 0).all(axis=1) & ~ignore
        if len(wrong := np.flatnonzero(objects & self._rules.out_of_range(labels))):
            raise UserError(self._rules.label_error.format(labels[wrong[0]], wrong[0]))
        matches, invalid, unmatched = self._portable(boxes, labels, ignore)
        return Targets(matches.numpy(), int(invalid), int(unmatched))


def _checked(
    boxes: ArrayLike, labels: ArrayLike, ignore: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """float64 [N,5], int64 [N] and bool [N], with any further ignore regions as rows at the end."""
    boxes = as_boxes(boxes)
    numbers = as_rows(labels, "labels", (), len(boxes))
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**53)
    if not whole.all():
        row = whole.argmin()
        raise UserError(f"Class index {np.asarray(labels)[row]} of box {row} is out of range or not a whole number.")
    labels, mask = numbers.astype(np.int64), np.zeros(len(boxes), bool)
    if ignore is None or np.size(ignore) == 0:
        return boxes, labels, mask
    if np.ndim(ignore) == 1:
        return boxes, labels, as_rows(ignore, "an ignore mask", (), len(boxes)) != 0
    regions = as_boxes(ignore, "ignore regions")
    return (
        np.concatenate([boxes, regions]),
        np.concatenate([labels, np.full(len(regions), PADDING_LABEL, np.int64)]),
        np.concatenate([mask, np.ones(len(regions), bool)]),
    )
