"""The metrics of an evaluation, as the public functions return them and as tables show them."""

import copy
from collections.abc import Mapping
from typing import Any

_COLUMNS = "class", "objects", "AP50", "AP75", "AP50:95", "recall", "score", "P", "R", "F1", "miscount"
HEADING_LEGEND = "Heading is the fraction of the true positives there that face within 45 degrees of their labels."


class Scores:
    """The metrics of an evaluation. Each is a fraction, or None where no object counts.

    Attributes:
        map50, map75, map50_95: The mean AP at IoU 0.5, at 0.75, and over 0.5 to 0.95.
        classes: For each class name, a dict with `ap50`, `ap75`, `ap50_95`, `recall`, `best_f1`, `count_error` and
            counts. A class with a front also has `heading_accuracy`.
    """

    def __init__(self, document: Mapping[str, Any]) -> None:
        self._document = dict(document)
        self.map50: float | None = document["map50"]
        self.map75: float | None = document["map75"]
        self.map50_95: float | None = document["map50_95"]
        self.classes: dict[str, dict[str, Any]] = document["classes"]

    def to_json(self) -> dict[str, Any]:
        """What `rretina evaluate --json` writes."""
        return copy.deepcopy(self._document)

    def __repr__(self) -> str:
        means = (f"{key}={format_fraction(self._document[key])}" for key in ("map50", "map75", "map50_95"))
        return f"Scores({', '.join(means)})"


def describe_protocol(document: Mapping[str, Any]) -> str:
    protocol = document["protocol"]
    form = "11-point VOC07 AP" if protocol["ap"] == "voc07" else "AP as the area under the curve"
    return f"{protocol['name']}, {form}, difficult objects {protocol['difficult']}"


def has_headings(document: Mapping[str, Any]) -> bool:
    return any("heading_accuracy" in row for row in document["classes"].values())


def table_columns(document: Mapping[str, Any]) -> tuple[str, ...]:
    return (*_COLUMNS, "heading") if has_headings(document) else _COLUMNS


def table_rows(document: Mapping[str, Any]) -> list[list[str]]:
    """The cells under `table_columns`: a row for each scored class, then the means."""
    scored = {name: row for name, row in document["classes"].items() if row["objects"]}
    rows = []
    for name, row in scored.items():
        values = [row[key] for key in ("ap50", "ap75", "ap50_95", "recall")]
        values += [(row["best_f1"] or {}).get(key) for key in ("score", "precision", "recall", "f1")]
        rows.append(
            [
                name,
                str(row["objects"]),
                *map(format_fraction, [*values, *map(row.get, ("count_error", "heading_accuracy"))]),
            ]
        )
    means = (format_fraction(document[key]) for key in ("map50", "map75", "map50_95", "mean_recall"))
    rows.append(["mAP", str(sum(row["objects"] for row in scored.values())), *means, *[""] * 6])
    width = len(table_columns(document))
    return [row[:width] for row in rows]


def format_fraction(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
