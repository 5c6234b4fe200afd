"""The assigner in stock TensorFlow ops. It follows csrc/assign.cc step by step, a few objects at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rretina.geometry.portable import is_valid, paired_iou, true_positions, upright_bounds
from rretina.targets.anchors import AnchorGrid
from rretina.targets.rules import BACKGROUND, IGNORED_ANCHOR, PADDING_LABEL, Rules

_TIE = 1e-6
_ATSS_SLACK = 1e-9
_MIN_SIDE_IN_STRIDES = 1.5
_PAIRS_AT_ONCE = 1 << 20


class _Pairs(NamedTuple):
    rows: tf.Tensor  # int64 [P]
    anchors: tf.Tensor  # int64 [P]
    iou: tf.Tensor  # float64 [P]

    def where(self, mask: tf.Tensor) -> _Pairs:
        positions = true_positions(mask)
        return _Pairs(*(tf.gather(column, positions) for column in self))


def _squared_distance(boxes: tf.Tensor, points: tf.Tensor) -> tf.Tensor:
    return tf.square(points[..., 0] - boxes[..., 0]) + tf.square(points[..., 1] - boxes[..., 1])


def _contains(boxes: tf.Tensor, points: tf.Tensor) -> tf.Tensor:
    x, y, w, h, angle = tf.unstack(boxes, 5, axis=-1)
    dx, dy, cos, sin = points[..., 0] - x, points[..., 1] - y, tf.cos(angle), tf.sin(angle)
    return (tf.abs(dx * cos + dy * sin) < w / 2) & (tf.abs(dy * cos - dx * sin) < h / 2)


def _set(values: tf.Tensor, positions: tf.Tensor, new: tf.Tensor | int) -> tf.Tensor:
    new = tf.broadcast_to(tf.cast(new, values.dtype), tf.shape(positions))
    return tf.tensor_scatter_nd_update(values, positions[:, None], new)


def _best_anchor(box: tf.Tensor, pairs: _Pairs, grid: _Grid) -> tf.Tensor:
    """[1], or [0] if nothing overlaps: the highest IoU, then the nearest centre, then the lowest index."""
    tied = pairs.where((pairs.iou > 0) & (pairs.iou >= tf.reduce_max(pairs.iou) - _TIE)).anchors
    distance = _squared_distance(box, grid.boxes(tied))
    return tf.boolean_mask(tied, distance <= tf.reduce_min(distance))[:1]


class _Grid:
    """The anchors as tables of cells and shapes, far smaller than their list."""

    def __init__(self, grid: AnchorGrid) -> None:
        self.anchor_count, self.per_cell = grid.anchor_count, grid.shapes.shape[1]
        self.level_sizes = [int(cells) ** 2 for cells in grid.levels[:, 1]]
        self.centres = tf.constant(grid._replace(shapes=grid.shapes[:, :1]).anchors()[:, :2], tf.float64)
        self._levels = tf.constant(np.repeat(np.arange(len(grid.levels)), self.level_sizes))
        self._shapes = tf.constant(grid.shapes)
        centred = np.pad(grid.shapes, ((0, 0), (0, 0), (2, 0))).reshape(-1, 5)
        self._reach = tf.reshape(upright_bounds(tf.constant(centred))[2:], [2, -1, self.per_cell])

    def boxes(self, anchors: tf.Tensor) -> tf.Tensor:
        """int64 [...] -> float64 [...,5]."""
        cells = anchors // self.per_cell
        level_and_shape = tf.stack([tf.gather(self._levels, cells), anchors % self.per_cell], axis=-1)
        return tf.concat([tf.gather(self.centres, cells), tf.gather_nd(self._shapes, level_and_shape)], axis=-1)

    def near(self, boxes: tf.Tensor, least: float) -> _Pairs:
        """Pairs, in order, among which are all that overlap with an IoU of at least `least`."""
        left, top, right, bottom = tf.unstack(upright_bounds(boxes), 4)
        x, y = self.centres[:, 0], self.centres[:, 1]
        most_x, most_y = tf.unstack(tf.gather(tf.reduce_max(self._reach, axis=2), self._levels, axis=1), 2)
        close = (left[:, None] <= x + most_x) & (x - most_x <= right[:, None])
        close &= (top[:, None] <= y + most_y) & (y - most_y <= bottom[:, None])
        rows, cells = tf.unstack(tf.where(close), 2, axis=1)

        def shared_length(low: tf.Tensor, high: tf.Tensor, centre: tf.Tensor, reach: tf.Tensor) -> tf.Tensor:
            low, high, centre = tf.gather(low, rows), tf.gather(high, rows), tf.gather(centre, cells)
            return tf.minimum((high - centre)[:, None], reach) - tf.maximum((low - centre)[:, None], -reach)

        levels = tf.gather(self._levels, cells)
        width = shared_length(left, right, x, tf.gather(self._reach[0], levels))
        height = shared_length(top, bottom, y, tf.gather(self._reach[1], levels))
        possible = (width >= 0) & (height >= 0)
        if least:
            box_area = tf.gather(boxes[:, 2] * boxes[:, 3], rows)[:, None]
            shape_area = tf.gather(self._shapes[..., 0] * self._shapes[..., 1], levels)
            most_shared = tf.minimum(width * height, tf.minimum(box_area, shape_area))
            possible &= most_shared * (1 + least + 1e-9) >= least * (box_area + shape_area)
        found, shapes = tf.unstack(tf.where(possible), 2, axis=1)
        rows, anchors = tf.gather(rows, found), tf.gather(cells, found) * self.per_cell + shapes
        return _Pairs(rows, anchors, paired_iou(tf.gather(boxes, rows), self.boxes(anchors)))


class _Assignment:
    def __init__(self, grid: AnchorGrid, rules: Rules, boxes: tf.Tensor) -> None:
        self._grid, self._rules, self._boxes = _Grid(grid), rules, boxes
        self._min_side = _MIN_SIDE_IN_STRIDES * float(grid.levels[0, 0])

    def match(self, objects: tf.Tensor) -> tf.Tensor:
        """The rows [K] that are objects -> matches [A]."""
        matches = tf.fill([self._grid.anchor_count], BACKGROUND)
        if self._rules.nearest_cells:
            return self._settle(matches, self._in_chunks(objects, self._nearest_claims))
        pairs = self._in_chunks(objects, self._above_background)
        return self._settle(
            _set(matches, pairs.anchors, IGNORED_ANCHOR), pairs.where(pairs.iou >= self._rules.positive_iou)
        )

    def _in_chunks(self, objects: tf.Tensor, find_pairs: Callable[[tf.Tensor], _Pairs]) -> _Pairs:
        size = max(1, _PAIRS_AT_ONCE // self._grid.anchor_count)
        count = tf.maximum(1, (tf.size(objects) + size - 1) // size)

        def add_chunk(i: tf.Tensor, *columns: tf.TensorArray) -> tuple[tf.Tensor, ...]:
            rows = objects[i * size : (i + 1) * size]
            pairs = find_pairs(tf.gather(self._boxes, rows))
            pairs = pairs._replace(rows=tf.gather(rows, pairs.rows))
            return i + 1, *(column.write(i, values) for column, values in zip(columns, pairs, strict=True))

        types = tf.int64, tf.int64, tf.float64
        empty = (tf.TensorArray(dtype, count, infer_shape=False, element_shape=[None]) for dtype in types)
        _, *columns = tf.while_loop(lambda i, *_: i < count, add_chunk, (0, *empty), parallel_iterations=1)
        return _Pairs(*(column.concat() for column in columns))

    def _above_background(self, boxes: tf.Tensor) -> _Pairs:
        pairs = self._grid.near(boxes, self._rules.negative_iou)
        return pairs.where(pairs.iou >= self._rules.negative_iou)

    def _nearest_claims(self, boxes: tf.Tensor) -> _Pairs:
        grid, boxes = self._grid, boxes[:, None]
        levels = tf.split(-_squared_distance(boxes, grid.centres), grid.level_sizes, axis=1)
        starts = np.cumsum([0, *grid.level_sizes]).tolist()
        cells = [
            start + tf.math.top_k(nearness, min(self._rules.nearest_cells, size)).indices
            for nearness, start, size in zip(levels, starts, grid.level_sizes, strict=False)
        ]
        count = sum(level.shape[1] for level in cells) * grid.per_cell
        anchors = tf.concat(cells, axis=1)[..., None] * grid.per_cell + tf.range(grid.per_cell)
        anchors = tf.cast(tf.reshape(anchors, [-1, count]), tf.int64)
        candidates = grid.boxes(anchors)
        iou = paired_iou(boxes, candidates)
        if self._rules.task_aligned:
            widened = tf.concat([boxes[..., :2], tf.maximum(boxes[..., 2:4], self._min_side), boxes[..., 4:]], -1)
            eligible = _contains(widened, candidates)
        else:
            mean = tf.reduce_mean(iou, axis=1, keepdims=True)
            deviation = tf.sqrt(tf.reduce_sum(tf.square(iou - mean), axis=1, keepdims=True) / max(count - 1, 1))
            eligible = (iou >= mean + deviation - _ATSS_SLACK) & _contains(boxes, candidates)
        chosen = tf.where(eligible & (iou > 0))
        return _Pairs(chosen[:, 0], tf.gather_nd(anchors, chosen), tf.gather_nd(iou, chosen))

    def _settle(self, matches: tf.Tensor, claims: _Pairs) -> tf.Tensor:
        """Give each claimed anchor to the highest IoU, then the nearest centre, then the lowest row."""
        anchors, group = tf.unique(claims.anchors)

        def least(values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_min(values, group, tf.size(anchors))

        tied = claims.iou >= -tf.gather(least(-claims.iou), group) - _TIE
        distance = _squared_distance(tf.gather(self._boxes, claims.rows), self._grid.boxes(claims.anchors))
        distance = tf.minimum(distance, tf.float64.max)
        tied &= distance <= tf.gather(least(tf.where(tied, distance, np.float64(np.inf))), group)
        return _set(matches, anchors, least(tf.where(tied, claims.rows, np.int64(tf.int64.max))))

    def ignore_anchors_on(self, matches: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
        region = self._boxes[row]
        pairs = self._grid.near(region[None], 0.0)
        is_best = tf.reduce_any(pairs.anchors[:, None] == _best_anchor(region, pairs, self._grid), axis=1)
        is_inside = _contains(region, self._grid.boxes(pairs.anchors))
        pairs = pairs.where(is_best | is_inside | (pairs.iou >= self._rules.negative_iou))
        holders = tf.gather(matches, pairs.anchors)
        held_iou = paired_iou(tf.gather(self._boxes, tf.maximum(holders, 0)), self._grid.boxes(pairs.anchors))
        return _set(matches, pairs.where((holders < 0) | (pairs.iou > held_iou + _TIE)).anchors, IGNORED_ANCHOR)

    def give_best_anchor(self, state: tuple[tf.Tensor, tf.Tensor], row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`state` is the matches [A], and how many anchors each value of them has, from IGNORED_ANCHOR up [N + 2]."""
        matches, held = state
        pairs = self._grid.near(self._boxes[row][None], 0.0)
        holders = tf.gather(matches, pairs.anchors)
        available = (holders < 0) | (tf.gather(held, holders - IGNORED_ANCHOR) > 1)
        best = _best_anchor(self._boxes[row], pairs.where(available), self._grid)
        loser = tf.gather(matches, best) - IGNORED_ANCHOR
        held = _set(_set(held, loser, tf.gather(held, loser) - 1), row[None] - IGNORED_ANCHOR, tf.size(best))
        return _set(matches, best, row), held


def _check_labels(labels: tf.Tensor, is_object: tf.Tensor, rules: Rules) -> tf.Operation:
    wrong = true_positions(is_object & rules.out_of_range(labels))
    first = tf.reduce_sum(tf.gather(labels, wrong[:1])), tf.reduce_sum(wrong[:1])
    return tf.debugging.Assert(tf.size(wrong) == 0, [tf.strings.format(rules.label_error, first)])


def traced_assignment(grid: AnchorGrid, rules: Rules) -> Callable[..., tuple[tf.Tensor, tf.Tensor, tf.Tensor]]:
    """A graph from float64 boxes [N,5], int64 labels [N] and bool ignore [N] to matches, invalid and unmatched."""

    def assign(boxes: tf.Tensor, labels: tf.Tensor, ignore: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        valid = is_valid(boxes)
        same_length = tf.debugging.assert_equal(
            [tf.size(labels), tf.size(ignore)], tf.size(valid), "labels and ignore must have shape [N] for N boxes."
        )
        with tf.control_dependencies([same_length]):
            is_object = valid & ~ignore
        with tf.control_dependencies([_check_labels(labels, is_object, rules)]):
            objects, regions = true_positions(is_object), true_positions(valid & ignore)

        assignment = _Assignment(grid, rules, boxes)
        matches = tf.foldl(assignment.ignore_anchors_on, regions, assignment.match(objects), parallel_iterations=1)
        held = tf.math.unsorted_segment_sum(
            tf.ones_like(matches), matches - IGNORED_ANCHOR, tf.size(valid) - IGNORED_ANCHOR
        )
        waiting = true_positions(is_object & (held[-IGNORED_ANCHOR:] == 0))
        matches, held = tf.foldl(assignment.give_best_anchor, waiting, (matches, held), parallel_iterations=1)
        invalid, unmatched = ~valid & (labels != PADDING_LABEL), is_object & (held[-IGNORED_ANCHOR:] == 0)
        return matches, *(tf.math.count_nonzero(mask, dtype=tf.int32) for mask in (invalid, unmatched))

    signature = [tf.TensorSpec([None, 5], tf.float64), tf.TensorSpec([None], tf.int64), tf.TensorSpec([None], tf.bool)]
    return tf.function(assign, input_signature=signature, autograph=False)
