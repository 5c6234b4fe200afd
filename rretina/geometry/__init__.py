"""Rotated boxes `(cx, cy, w, h, angle)`: overlap, suppression and corners. See docs/geometry.md."""

from rretina.geometry.boxes import boxes_to_polygons, polygons_to_boxes
from rretina.geometry.overlap import iou, nms

__all__ = ["boxes_to_polygons", "iou", "nms", "polygons_to_boxes"]
