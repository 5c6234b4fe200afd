"""Labelled objects and detections: the arrays that every part passes around."""

# Without this, `inspect.signature` would evaluate the names that only type checkers import.
from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rretina._errors import UserError, require_extra
from rretina._names import class_key
from rretina.config import Radiometry
from rretina.geometry.boxes import polygons_to_boxes
from rretina.geometry.fronts import headings_of
from rretina.geometry.polygons import polygon_nms
from rretina.images.georeference import Georeference

if TYPE_CHECKING:
    import geopandas
    import pandas
    import PIL.Image

# An object's flag: learned and scored; learned, but not scored; or neither an object nor background.
PLAIN, DIFFICULT, IGNORED = 0, 1, 2
# Two boxes are one object above this IoU. A ship in a harbor, or a field in a track, stays below it.
_SAME_OBJECT_IOU = 0.7
DEFAULT_THRESHOLD = 0.3  # The score from which a class without a fitted threshold is counted.


def get_class_thresholds(class_names: Sequence[str], thresholds: Mapping[str, float] | None) -> list[float]:
    """Each class's counting threshold. Names match by `class_key`, and of two spellings the later one applies."""
    by_key = {class_key(name): value for name, value in (thresholds or {}).items()}
    return [by_key.get(class_key(name), DEFAULT_THRESHOLD) for name in class_names]


@dataclass(frozen=True, eq=False)
class Objects:
    """polygons: float64 [N,4,2]; labels: int32 [N], into the classes; flags: int8 [N], PLAIN, DIFFICULT or IGNORED."""

    polygons: np.ndarray = field(default_factory=lambda: np.zeros((0, 4, 2)))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    flags: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> Objects:
        return Objects(self.polygons[rows], self.labels[rows], self.flags[rows])


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects that were detected in one image.

    Attributes:
        polygons: float64 [N,4,2], the corners in pixels of the image.
        scores: [N], from 0 to 1.
        labels: [N], indices into `class_names`.
        class_names: All the classes of the model.
        heading_classes: Those that have a front. Their polygons start with the front edge.

    Example:
        >>> detections = detector.predict("scene.png")
        >>> detections[detections.scores > 0.5].counts()
        {'plane': 3, 'ship': 12}
    """

    polygons: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    # [N] positions in the file they were read from, which settle equal scores across scenes.
    file_order: np.ndarray | None = field(default=None, repr=False)
    # How the model read the image, so that `plot` shows the same.
    radiometry: Radiometry = field(default=Radiometry(), repr=False)
    # Where the image lies on the map, for `to_geopandas`.
    georeference: Georeference | None = field(default=None, repr=False)
    heading_classes: tuple[str, ...] = ()
    # Not an argument, so that a selection or a changed copy never carries the candidates of the original.
    _candidates: Detections | None = field(default=None, init=False, repr=False)
    _object_mask: np.ndarray | None = field(default=None, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: int | slice | Sequence[int] | np.ndarray) -> Detections:
        """The detections at an index, a slice or several indices, or under a mask [N]."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        order = None if self.file_order is None else self.file_order[rows]
        return replace(
            self, polygons=self.polygons[rows], scores=self.scores[rows], labels=self.labels[rows], file_order=order
        )

    @property
    def candidates(self) -> Detections:
        """All boxes from `predict.score` up, of which these objects were selected. AP is computed from them.

        Detections that were indexed, or read from a file, are their own candidates. Those of a mosaic's sheet are what
        the sheet shows on its own, as its labels do.
        """
        return self if self._candidates is None else self._candidates

    def find_object_mask(self, thresholds: Sequence[float]) -> np.ndarray:
        """Internal. A mask of the `candidates` that are objects. `thresholds` [C] apply unless those are known.

        Of near-identical boxes, only the best is an object, whatever their classes.
        """
        if self._object_mask is not None:
            return self._object_mask
        # The network compares scores in float32.
        indices = np.flatnonzero(self.scores.astype(np.float32) >= np.array(thresholds, np.float32)[self.labels])
        mask = np.zeros(len(self), bool)
        mask[indices[polygon_nms(self.polygons[indices], self.scores[indices], _SAME_OBJECT_IOU)]] = True
        return mask

    def select_objects(
        self, thresholds: Sequence[float], class_names: Sequence[str] | None = None, merged: Detections | None = None
    ) -> Detections:
        """Internal. The objects among these candidates, at `thresholds` [C].

        `class_names` selects among the classes afterwards, so that an object's class does not depend on it. A sheet
        of a mosaic takes its objects from `merged`, its share of the mosaic's candidates, and is scored on its own.
        """
        class_names = self.class_names if class_names is None else tuple(class_names)
        labels = np.array(
            [class_names.index(name) if name in class_names else -1 for name in self.class_names], np.int32
        )
        class_mask = labels[self.labels] >= 0
        candidates = replace(self, labels=labels[self.labels], class_names=class_names)[class_mask]
        object_mask = self.find_object_mask(thresholds)[class_mask]
        objects = candidates[object_mask] if merged is None else merged.select_objects(thresholds, class_names)
        object.__setattr__(objects, "_candidates", candidates)
        object.__setattr__(objects, "_object_mask", object_mask)
        return objects

    @property
    def boxes(self) -> np.ndarray:
        """[N,5] as (cx, cy, w, h, angle)."""
        return polygons_to_boxes(self.polygons)

    @property
    def has_heading(self) -> np.ndarray:
        """bool [N]: whether each detection is of a class that has a front."""
        return np.array([name in self.heading_classes for name in self.class_names], bool)[self.labels]

    @property
    def headings(self) -> np.ndarray:
        """[N] the direction that each front faces, in radians from +x toward +y; NaN for a class without a front."""
        return np.where(self.has_heading, headings_of(self.polygons), np.nan)

    def counts(self) -> dict[str, int]:
        """The number of detections of each class that has any, in the order of `class_names`."""
        labels, counts = np.unique(self.labels, return_counts=True)
        return {self.class_names[label]: int(count) for label, count in zip(labels, counts, strict=True)}

    def plot(self, image: str | os.PathLike[str] | np.ndarray) -> PIL.Image.Image:
        """Draw the detections, with a legend below. A scene over 8,192 px a side is shrunk to that.

        Args:
            image: The file or array that they were found in.

        Returns:
            A PIL image, which a notebook shows and `save` writes.
        """
        import PIL.Image

        from rretina.images.io import open_scene
        from rretina.visualize.pictures import draw_scene

        source = image if isinstance(image, np.ndarray) else Path(image)
        with open_scene(source, self.radiometry.for_pictures()) as scene:
            picture = draw_scene(scene, self.polygons, self.labels, self.class_names, self.scores, self.has_heading)
        return PIL.Image.fromarray(picture)

    def to_pandas(self) -> pandas.DataFrame:
        """A row for each detection: `class`, `score`, `cx`, `cy`, `w`, `h`, `angle`, and corners `x1` to `y4`.

        A model with headings adds `heading`, in radians as `headings` has it.
        """
        import pandas

        corners = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]
        table = pandas.DataFrame(
            np.column_stack([self.scores, self.boxes, self.polygons.reshape(-1, 8)]),
            columns=["score", "cx", "cy", "w", "h", "angle", *corners],
        )
        table.insert(0, "class", [self.class_names[label] for label in self.labels])
        return table.assign(heading=self.headings) if self.heading_classes else table

    def to_geopandas(self) -> geopandas.GeoDataFrame:
        """The detections as polygons in the raster's coordinate system. It needs the geo extra.

        Returns:
            A row for each detection: `class`, `score`, `length_m`, `width_m`, `area_m2`, `bearing` and `geometry`.
            A model with headings adds `heading`, in degrees clockwise from true north.

        Example:
            >>> detector.predict("harbour.tif", score=0.3).to_geopandas().query("length_m > 30").to_file("large.gpkg")
        """
        require_extra("geo", "geopandas", "to_geopandas")
        import geopandas
        import shapely

        if self.georeference is None:
            raise UserError("These detections have no map coordinates. Predict on a GeoTIFF, or use to_pandas().")
        names = np.array(self.class_names, object)[self.labels]
        return geopandas.GeoDataFrame(
            {"class": names, "score": self.scores, **self.map_measures(self.georeference)},
            geometry=shapely.polygons(self.georeference.to_map(self.polygons)),
            crs=self.georeference.to_json()["crs"],
        )

    def map_measures(self, georeference: Georeference) -> dict[str, np.ndarray]:
        """Internal. The columns [N] of `Georeference.measure`, with `heading` only as far as classes have a front."""
        measures = georeference.measure(self.polygons)
        heading = np.where(self.has_heading, measures.pop("heading"), np.nan)
        return measures | {"heading": heading} if self.heading_classes else measures

    @staticmethod
    def empty(class_names: Sequence[str]) -> Detections:
        return Detections(np.zeros((0, 4, 2)), np.zeros(0), np.zeros(0, np.int32), tuple(class_names))

    @staticmethod
    def concatenate(parts: Sequence[Detections]) -> Detections:
        """Join one or more sets that share their class names."""
        if any(part.class_names != parts[0].class_names for part in parts):
            raise ValueError("Detections with different class names cannot be joined.")
        orders = [part.file_order for part in parts if part.file_order is not None]
        return Detections(
            np.concatenate([part.polygons for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.labels for part in parts]),
            parts[0].class_names,
            np.concatenate(orders) if len(orders) == len(parts) else None,
            heading_classes=tuple(dict.fromkeys(name for part in parts for name in part.heading_classes)),
        )
