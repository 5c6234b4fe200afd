"""From an ONNX model's outputs to a tile's candidates, in NumPy."""

from collections.abc import Sequence

import numpy as np

from rretina._errors import UserError
from rretina.config import Config
from rretina.inference.runtimes.protocol import Candidates


def check_shapes(outputs: Sequence[np.ndarray], *expected: tuple[int | None, ...]) -> None:
    """Refuse outputs that are not what the model's metadata promised. None stands for any length."""

    def fits(output: np.ndarray, shape: tuple[int | None, ...]) -> bool:
        sides = zip(output.shape, shape, strict=False)
        return output.ndim == len(shape) and all(requested in (None, side) for side, requested in sides)

    if len(outputs) != len(expected) or not all(map(fits, outputs, expected, strict=False)):
        raise UserError(
            f"The model's outputs have the shapes {[output.shape for output in outputs]}, where its metadata calls "
            f"for {list(expected)}. Export it again."
        )


def best_of_scores(
    min_score: float, config: Config, boxes: np.ndarray, scores: np.ndarray, headings: np.ndarray | None = None
) -> Candidates:
    """The best anchor and class pairs of boxes [A,5], scores [A,C] and headings [A]."""
    rows = np.unique(np.nonzero(scores >= min_score)[0])
    if config.predict.multi_label:
        index, labels = np.nonzero(scores[rows] >= min_score)
        rows = rows[index]
    else:
        labels = scores[rows].argmax(axis=1)
    candidates = Candidates(boxes[rows], scores[rows, labels], labels, None if headings is None else headings[rows])
    return best_of_rows(candidates, min_score, config)


def best_of_rows(candidates: Candidates, min_score: float, config: Config) -> Candidates:
    """The best of candidates in any order, at most `predict.candidates`."""
    boxes, scores, labels, _ = candidates
    rows = np.flatnonzero((scores >= min_score) & np.isfinite(boxes).all(axis=1))
    rows = rows[np.argsort(-scores[rows], kind="stable")[: config.predict.candidates]]
    classes = len(config.data.classes or ())
    if not (np.isin(labels[rows], range(classes)).all() and (scores[rows] <= 1.001).all()):
        raise UserError(f"The model gives scores over 1, or classes beyond the {classes} that its metadata names.")
    return candidates.take(rows)._replace(scores=np.minimum(scores[rows], 1), labels=labels[rows].astype(np.int32))
