"""One self-contained HTML page about an evaluation. It has no scripts, and its template escapes every value."""

import base64
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from rretina._files import write_file
from rretina.config import Radiometry
from rretina.evaluation import scores
from rretina.evaluation.breakdown import SIZE_RANGES, ap_by_size, confusion_matrix
from rretina.evaluation.charts import draw_precision_recall_chart, draw_training_chart
from rretina.evaluation.examples import crop_error_examples
from rretina.evaluation.scoring import Evaluation

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("rretina", "evaluation"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_ENVIRONMENT.filters |= {
    "base64": lambda content: base64.b64encode(content).decode(),
    "fraction": scores.format_fraction,
    "thousands": "{:,}".format,
}


def write_report(
    path: Path,
    evaluation: Evaluation,
    metrics: Sequence[Mapping[str, Any]] | None = None,
    radiometry: Radiometry = Radiometry(),
) -> None:
    """Write the page. `metrics` are the lines of a run's metrics.jsonl; `radiometry` applies to the crops."""
    document = evaluation.to_json()
    page = _ENVIRONMENT.get_template("report.html.jinja").render(
        evaluation=evaluation,
        document=document,
        protocol=scores.describe_protocol(document),
        heading_legend=scores.HEADING_LEGEND if scores.has_headings(document) else "",
        class_columns=scores.table_columns(document),
        class_rows=scores.table_rows(document),
        training_charts=list(_draw_training_charts(metrics or [])),
        curve_charts=[
            (row, draw_precision_recall_chart(row.curve, row.best)) for row in evaluation.scored if row.curve
        ],
        examples=crop_error_examples(evaluation, radiometry),
        **_compute_breakdowns(evaluation) if evaluation.scored else {},
    )
    write_file(Path(path), page.encode(errors="backslashreplace"))


def _draw_training_charts(metrics: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, bytes, float]]:
    """Each logged loss's key, its chart and its last value."""
    for key in dict.fromkeys(key for line in metrics for key in line if key.endswith(("loss", "map50"))):
        points = [(line["step"], line[key]) for line in metrics if "step" in line and _is_number(line.get(key))]
        if points:
            yield key, draw_training_chart(*zip(*points, strict=True)), points[-1][1]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _compute_breakdowns(evaluation: Evaluation) -> dict[str, object]:
    """The template's values for the confusion matrix and for AP by size."""
    counts = confusion_matrix(evaluation)
    used_mask = np.append((counts.sum(axis=0) + counts.sum(axis=1))[:-1] > 0, True)
    by_class, means = ap_by_size(evaluation), []
    for sizes in zip(*by_class.values(), strict=True):
        aps = [size.ap50 for size in sizes if size.ap50 is not None]
        means.append((sum(aps) / max(len(aps), 1), sum(size.objects for size in sizes)))
    size_rows = [(name, [(size.ap50, size.objects) for size in sizes]) for name, sizes in by_class.items()]
    return {
        "confusion_names": [row.name for row, is_used in zip(evaluation.classes, used_mask, strict=False) if is_used],
        "confusion_counts": counts[used_mask][:, used_mask].tolist(),
        "size_names": list(SIZE_RANGES),
        "size_rows": [*size_rows, ("mean", means)],
    }
