"""The settings and sentinels that both back ends of the assigner share."""

from typing import Any, NamedTuple

from rretina.config import Config

BACKGROUND = -1
IGNORED_ANCHOR = -2
PADDING_LABEL = -1


class Rules(NamedTuple):
    """In the order of AssignmentRules in csrc/assign.h."""

    class_count: int  # 0 when the config leaves the classes to the data
    nearest_cells: int  # candidates a level; 0 chooses max-IoU
    positive_iou: float
    negative_iou: float
    task_aligned: int  # 1 keeps all candidates, for the training step to choose among; 0 is ATSS

    @classmethod
    def of(cls, cfg: Config) -> Rules:
        settings = cfg.assigner
        cells = 0 if settings.method == "max_iou" else min(settings.candidates, cfg.input_size**2)
        thresholds = float(settings.positive_iou), float(settings.negative_iou)
        return cls(len(cfg.data.classes or ()), cells, *thresholds, int(settings.method == "task_aligned"))

    def out_of_range(self, labels: Any) -> Any:
        """An array or tensor [N] -> bool [N]."""
        return (labels < 0) | (labels >= self.class_count) if self.class_count else labels < 0

    @property
    def label_error(self) -> str:
        """A template for the label and its row."""
        allowed = f"0 to {self.class_count - 1}" if self.class_count else "0 or more"
        return f"Class index {{}} of box {{}} is out of range: it must be {allowed}."
