"""The report's charts, as SVG. They hold no names from users' files: those go in the page, as text."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rretina.evaluation.curves import Curve, OperatingPoint

_LINE_COLOUR, _MARKER_COLOUR, _TEXT_COLOUR = "#2563eb", "#e11d48", "#64748b"
_MAX_POINTS = 400


def draw_precision_recall_chart(curve: Curve, best: OperatingPoint | None) -> bytes:
    axes = _create_axes("recall", "precision", width=2.6)
    recall, precision = downsample_curve(curve, best)
    axes.plot(recall, precision, color=_LINE_COLOUR, linewidth=1.5, clip_on=False, drawstyle="steps-pre")
    axes.fill_between(recall, precision, color=_LINE_COLOUR, alpha=0.1, linewidth=0, step="pre")
    if best:
        axes.plot(best.recall, best.precision, "o", color=_MARKER_COLOUR, markersize=5, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
    return _render_svg(axes)


def downsample_curve(curve: Curve, best: OperatingPoint | None) -> tuple[np.ndarray, np.ndarray]:
    """Recall [K] and precision [K] at a few hundred of the curve's points, among which is the best one."""
    # Most detections are false positives at the curve's end, so points are spread by recall and not by rank.
    levels = np.linspace(0, curve.recall.max(initial=0), _MAX_POINTS)
    shown = {*np.searchsorted(curve.recall, levels).tolist(), len(curve.recall) - 1} if len(curve.recall) else set()
    if best:
        shown.add(int(np.flatnonzero(curve.scores >= best.score)[-1]))
    rows = sorted(shown)
    return np.r_[0.0, curve.recall[rows]], np.r_[curve.precision[:1].sum(), curve.precision[rows]]


def draw_training_chart(steps: Sequence[float], values: Sequence[float]) -> bytes:
    """A long series is averaged in bins, so that the trend shows and the page stays small."""
    axes = _create_axes("step", "", width=3.6)
    bins = np.array_split(np.column_stack([steps, values]), min(len(steps), _MAX_POINTS))
    x, y = np.array([points.mean(axis=0) for points in bins]).T
    axes.plot(x, y, color=_LINE_COLOUR, linewidth=1.5, marker="o" if len(x) < 20 else "", markersize=3)
    axes.set_ylim(bottom=min(0, y.min()))
    axes.locator_params(nbins=5)
    return _render_svg(axes)


def _create_axes(x_title: str, y_title: str, width: float) -> Axes:
    axes = Figure(figsize=(width, 2.2)).add_axes((0.5 / width, 0.19, 1 - 0.68 / width, 0.76))
    axes.set_xlabel(x_title, color=_TEXT_COLOUR, fontsize=8, labelpad=2)
    axes.set_ylabel(y_title, color=_TEXT_COLOUR, fontsize=8, labelpad=2)
    axes.tick_params(colors=_TEXT_COLOUR, labelsize=8, length=0)
    axes.spines[:].set_visible(False)
    axes.grid(color="#e2e8f0")
    return axes


def _render_svg(axes: Axes) -> bytes:
    figure, buffer = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    with matplotlib.rc_context({"svg.hashsalt": "rretina"}):  # the same input gives the same page
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
