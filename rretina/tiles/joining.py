"""One box for an object of which each tile saw only a piece."""

import numpy as np
import shapely

from rretina.geometry.boxes import boxes_to_polygons, polygons_to_boxes
from rretina.geometry.fronts import front_first, headings_of

CREDIBLE = 0.5  # The fraction of a piece's score that another box needs to lengthen or replace it.
_MIN_FIT = 0.6  # The IoU of the pieces' union with their box. Pieces that form a bend or a cross stay below it.


def group_pieces(scores: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Which boxes [N] go, and the indices of each object's pieces, of which the first stays.

    The scores [N] are best first. `first` and `second` [K] link the boxes that agree, in both directions. A weak
    piece goes without lengthening a strong one, and so it cannot tie two neighbours together.
    """
    absorbed, groups = np.zeros(len(scores), bool), []
    while len(first):
        top = scores[label_components(len(scores), first, second)]
        credible = ~(scores < np.minimum(CREDIBLE * top, top))  # The best always is, even if negative or NaN.
        solid = credible[first] & credible[second]
        best, linked = label_components(len(scores), first[solid], second[solid]), np.unique(first[solid])
        linked = linked[np.argsort(best[linked], kind="stable")]
        groups += np.split(linked, np.flatnonzero(np.diff(best[linked])) + 1) if len(linked) else []
        absorbed[linked] |= best[linked] != linked
        absorbed[first[~credible[first] & credible[second]]] = True
        unsettled = ~credible & ~absorbed
        links = unsettled[first] & unsettled[second]
        first, second = first[links], second[links]
    return absorbed, groups


def join_pieces(pieces: np.ndarray) -> np.ndarray:
    """Polygons [K,4,2], best first -> the rectangle [4,2] that they form, or else the best of them.

    It faces the way that the best piece does.
    """
    union = shapely.union_all(shapely.make_valid(shapely.polygons(pieces)))
    if not union.area:
        return np.asarray(pieces[0])
    (box,) = polygons_to_boxes(shapely.get_coordinates(union.minimum_rotated_rectangle)[None, :4])
    # Each piece's angle is a little off, which widens the enclosing box. Their area does not grow with that.
    across = np.array([-np.sin(box[4]), np.cos(box[4])])
    box[:2] += across * (across @ (shapely.get_coordinates(union.centroid)[0] - box[:2]))
    box[3] = union.area / box[2]
    joined = front_first(boxes_to_polygons([box]), headings_of(pieces[:1]))[0]
    shared = (shapely.Polygon(joined) & union).area
    return np.asarray(joined if shared >= _MIN_FIT * (2 * union.area - shared) else pieces[0])


def label_components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[count] for each node, the lowest node linked to it by any path. Each link is given in both directions."""
    lowest = np.arange(count)
    while (lowest[first] > lowest[second]).any():
        np.minimum.at(lowest, first, lowest[second])
    return lowest
