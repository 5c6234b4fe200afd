"""The scores from which a box is a candidate and an object."""

from typing import NamedTuple

from rretina.config import Config
from rretina.inference.inputs import Score
from rretina.structures import get_class_thresholds


class Thresholds(NamedTuple):
    """`class_scores` has the counting threshold of each of the model's classes, in their order."""

    candidate_score: float
    class_scores: list[float]


def resolve_thresholds(config: Config, score: Score) -> Thresholds:
    """A number applies to candidates and objects alike. Otherwise objects use `predict.class_scores`."""
    class_names = config.data.classes or ()
    if score is not None and score != "best":
        return Thresholds(float(score), [float(score)] * len(class_names))
    class_scores = get_class_thresholds(class_names, config.predict.class_scores)
    # Validation chose the thresholds on boxes that were merged at `predict.score`, so detect at that score too.
    return Thresholds(min(config.predict.score, *class_scores), class_scores)
