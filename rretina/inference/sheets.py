"""Deciding which rasters are sheets of one mosaic, and which are other dates of the same ground."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import shapely

from rretina._errors import UserError
from rretina._log import logger
from rretina._messages import counted
from rretina.config import Radiometry
from rretina.images.georeference import Georeference, reproject_points
from rretina.images.io import image_size, open_scene, read_image_georeference
from rretina.images.mosaic import Sheet, warp_window
from rretina.inference.inputs import find_crop_directory
from rretina.tiles.joining import label_components

Relation = Literal["same_pixels", "adjoining", "other_date", "ambiguous"]

_MAX_GAP = 2  # In pixels, between sheets that adjoin.
# Where pixels differ: the overlap, as a fraction of the smaller sheet, up to which two sheets only adjoin, as those of
# two flights do, and from which they are two dates.
_MAX_ADJOINING_OVERLAP, _MIN_DATE_OVERLAP = 0.15, 0.8
# Means of blocks survive compression and resampling, but not another exposure or an object that has moved.
_BLOCK_SIDE, _PATCH_SIDE, _MAX_PATCHES = 16, 256, 16
_MAX_OFFSET, _MAX_GAIN_ERROR, _MAX_BLOCK_ERROR = 1.5, 0.04, 24  # The offset and the block error are in 8-bit levels.
_MAX_DEPTH = 16  # Rasters over one point. Comparing all pairs of more would take quadratic time.
AMBIGUITY_HINT = (
    "Pass --mosaic (mosaic=True) to count each object once, or --no-mosaic (mosaic=False) to predict each raster on "
    "its own."
)


def read_sheets(paths: Mapping[str, Path]) -> list[Sheet]:
    """The georeferenced rasters among `paths`, which is by scene name. Tiles from `crop` are left to `merge`."""
    sheets = []
    for name, path in paths.items():
        with suppress(UserError, OSError):  # Predicting the image reports it.
            if not find_crop_directory(path) and (georeference := read_image_georeference(path)):
                sheets.append(Sheet(name, path, georeference, *image_size(path)))
    return sheets


def project_sheets(sheets: Sequence[Sheet], margins: Any = 0) -> np.ndarray:
    """The footprints [N] in one plane, grown by `margins` pixels. One that cannot be transformed is None."""
    plane = sheets[0].georeference.crs
    if sheets[0].georeference.has_wgs84_transform and (
        plane.is_geographic or any(sheet.georeference.crs != plane for sheet in sheets)
    ):
        plane = None
    footprints, pixel_sizes = np.full(len(sheets), None), np.zeros(len(sheets))
    for index, sheet in enumerate(sheets):
        with suppress(UserError):
            plane = plane or _create_local_crs(sheet.georeference)
            pixels = np.vstack([[[1, 0], [0, 1]], sheet.outline])
            points = reproject_points(sheet.georeference.to_map(pixels), sheet.georeference.crs, plane)
            footprints[index] = shapely.convex_hull(shapely.linestrings(points[2:]))
            pixel_sizes[index] = np.linalg.norm(points[:2] - points[2], axis=1).max()
    return np.asarray(shapely.buffer(footprints, pixel_sizes * margins, join_style="mitre"))


def _create_local_crs(georeference: Georeference) -> Any:
    """An azimuthal projection, which is continuous across the antimeridian and the poles."""
    longitude, latitude = georeference.to_degrees(np.zeros(2))
    return type(georeference.crs).from_dict(proj="aeqd", lon_0=longitude, lat_0=latitude, datum="WGS84")


def find_clusters(sheets: Sequence[Sheet]) -> list[list[Sheet]]:
    """The sets of two or more sheets that adjoin or overlap, from their coordinates alone."""
    by_system, clusters = defaultdict(list), []
    for sheet in sorted(sheets, key=lambda sheet: sheet.path) if len(sheets) > 1 else ():
        by_system[sheet.georeference.has_wgs84_transform or sheet.georeference.crs].append(sheet)
    for members in by_system.values():
        footprints = project_sheets(members, _MAX_GAP / 2)
        regions = shapely.get_parts(shapely.union_all(footprints))
        indices = shapely.STRtree(shapely.point_on_surface(footprints)).query(regions, "contains")
        clusters += _group_sheets(members, *indices[::-1])
    return clusters


def _group_sheets(sheets: Sequence[Sheet], indices: Iterable[int], labels: Iterable[int]) -> list[list[Sheet]]:
    groups = defaultdict(list)
    for index, label in sorted(zip(indices, labels, strict=True)):
        groups[label].append(sheets[index])
    return [group for group in groups.values() if len(group) > 1]


def find_mosaics(clusters: Sequence[list[Sheet]], radiometry: Radiometry, mosaic: bool | None) -> list[list[Sheet]]:
    """The sheets of each mosaic. With `mosaic`, each cluster is one; otherwise its pixels decide, or it is refused."""
    splits = [[cluster] if mosaic else _split_dates(cluster, radiometry) for cluster in clusters]
    mosaics = [group for groups in splits for group in groups]
    decisions = []
    if mosaics:
        sheet_count = sum(map(len, mosaics))
        decisions.append(
            f"{sheet_count:,} sheets that adjoin or overlap form {counted(len(mosaics), 'mosaic')}, in which each "
            "object is counted once."
        )
    if date_count := sum(len(cluster) for cluster, groups in zip(clusters, splits, strict=True) if groups != [cluster]):
        decisions.append(f"{date_count:,} rasters show the same ground with different pixels: each date is counted.")
    if decisions:
        logger.info(" ".join([*decisions, *([] if mosaic else ["--mosaic and --no-mosaic override that."])]))
    return mosaics


def _split_dates(sheets: Sequence[Sheet], radiometry: Radiometry) -> list[list[Sheet]]:
    pairs = _compare_pairs(sheets, radiometry)

    def label_sheets(links: Sequence[tuple[int, int]]) -> np.ndarray:
        first, second = np.array(links, int).reshape(-1, 2).T
        return label_components(len(sheets), np.append(first, second), np.append(second, first))

    def drop_across_dates(links: Sequence[tuple[int, int]], labels: np.ndarray) -> list[tuple[int, int]]:
        dates = {frozenset(labels[[*pair]]) for pair in pairs["other_date"]}
        return [pair for pair in links if frozenset(labels[[*pair]]) not in dates]

    same_image = label_sheets(pairs["same_pixels"])
    links = pairs["same_pixels"] + drop_across_dates(pairs["adjoining"], same_image)
    labels = label_sheets(links)
    # No pixel tells which of two dates an adjoining sheet belongs to, but a directory for each date does.
    mixed = {labels[first] for first, second in pairs["other_date"] if labels[first] == labels[second]}
    labels = label_sheets(
        [(a, b) for a, b in links if labels[a] not in mixed or sheets[a].path.parent == sheets[b].path.parent]
    )
    for first, second in pairs["other_date"]:
        if labels[first] == labels[second]:
            raise UserError(
                f"{sheets[first].path} and {sheets[second].path} are two dates of the same ground, and it is unclear "
                f"to which the adjoining sheets belong. Put each date in its own directory. Otherwise: {AMBIGUITY_HINT}"
            )
    for first, second in drop_across_dates(pairs["ambiguous"], labels):
        if same_image[first] != same_image[second]:
            raise UserError(
                f"{sheets[first].path} and {sheets[second].path} overlap in part, and their pixels differ there, so "
                f"they may be sheets of one mosaic or two dates. {AMBIGUITY_HINT}"
            )
    return _group_sheets(sheets, range(len(sheets)), labels.tolist())


def _compare_pairs(sheets: Sequence[Sheet], radiometry: Radiometry) -> dict[Relation, list[tuple[int, int]]]:
    """The indices of the sheets that touch, by their relation."""
    footprints = project_sheets(sheets, _MAX_GAP / 2)
    tree, pairs = shapely.STRtree(footprints), defaultdict[Relation, list[tuple[int, int]]](list)
    pixel_areas = shapely.area(footprints) / [sheet.width * sheet.height for sheet in sheets]
    for index, footprint in enumerate(footprints):
        stack = tree.query(footprint.centroid)
        is_deep = len(stack) > _MAX_DEPTH
        others = stack[stack != index][:1] if is_deep else tree.query(footprint, "intersects")
        for other in sorted(others.tolist() if is_deep else others[others > index].tolist()):
            coarse, fine = (index, other) if pixel_areas[index] >= pixel_areas[other] else (other, index)
            with suppress(UserError, OSError):  # Predicting the image reports it.
                relation = _compare_sheets(sheets[coarse], sheets[fine], radiometry)
                pairs[relation].append((index, other))
                is_deep &= relation != "other_date" or len(tree.query(footprint)) > len(stack)  # Not a time series.
        if is_deep:
            raise UserError(
                f"{len(stack):,} rasters overlap at the centre of {sheets[index].path}, and at most {_MAX_DEPTH} are "
                f"compared to tell sheets from dates. {AMBIGUITY_HINT}"
            )
    return pairs


def _compare_sheets(coarse: Sheet, fine: Sheet, radiometry: Radiometry) -> Relation:
    footprint = fine.compute_footprint(coarse)
    overlap = footprint & coarse.compute_footprint(coarse)
    if overlap.buffer(-_MAX_GAP / 2).is_empty:
        return "adjoining"
    left, top, right, bottom = (round(bound) for bound in overlap.bounds)
    origins = np.array(list(product(range(left, right, _PATCH_SIDE), range(top, bottom, _PATCH_SIDE))))
    bounds = np.hstack([origins, np.minimum(origins + _PATCH_SIDE, (right, bottom))])
    bounds = bounds[shapely.intersects(overlap, shapely.box(*bounds.T))]
    bounds = np.random.default_rng(0).permutation(bounds)[:_MAX_PATCHES]
    block_sums = []
    with open_scene(coarse.path, radiometry) as first, open_scene(fine.path, radiometry) as second:
        if first.dtype == second.dtype != np.uint8:
            second.value_range = first.value_range
        for x, y, x_end, y_end in bounds.tolist():
            box = x, y, x_end - x, y_end - y
            warped, mask = warp_window(second, fine, coarse, box)
            values = np.dstack([first.window(*box), warped, mask]) * (mask & first.valid(*box))[..., None]
            for axis in 0, 1:
                values = np.add.reduceat(values, range(0, values.shape[axis], _BLOCK_SIDE), axis, np.float64)
            block_sums.append(values.reshape(-1, values.shape[2]))
        fine_area = second.estimate_valid_area() * footprint.area / (fine.width * fine.height)
        smaller_area = max(min(first.estimate_valid_area(), fine_area), 1)
    sums = np.concatenate(block_sums)
    sampled_area = shapely.area(shapely.intersection(overlap, shapely.box(*bounds.T))).sum()
    overlap_fraction = sums[:, -1].sum() / sampled_area * overlap.area / smaller_area
    sums = sums[sums[:, -1] >= _BLOCK_SIDE**2 / 4]
    if len(sums) and _do_means_agree(*np.hsplit(sums[:, :-1] / sums[:, -1:], 2)):
        return "same_pixels"
    if overlap_fraction <= _MAX_ADJOINING_OVERLAP:
        return "adjoining"
    return "other_date" if overlap_fraction >= _MIN_DATE_OVERLAP else "ambiguous"


def _do_means_agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two sheets' means [N,C] of the same blocks can come from one image."""
    return (
        np.allclose(first.mean(axis=0), second.mean(axis=0), rtol=0, atol=_MAX_OFFSET)
        and np.allclose(first.std(axis=0), second.std(axis=0), rtol=_MAX_GAIN_ERROR, atol=0.25)
        and np.allclose(first, second, rtol=0, atol=_MAX_BLOCK_ERROR)
    )
