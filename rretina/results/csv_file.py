"""The rows of `detections.csv`, and CSV text in which names stay text in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rretina._errors import UserError
from rretina._log import logger
from rretina.images.georeference import Georeference
from rretina.results.map_fields import DEGREE_DECIMALS, MEASURES, compute_map_fields, convert_to_cells
from rretina.structures import Detections

_PIXEL_COLUMNS = ("cx", "cy", "w", "h", "angle", "x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")


def get_detection_columns(headings: bool) -> tuple[str, ...]:
    measures = (*MEASURES, "heading") if headings else MEASURES
    return "id", "scene", "class", "score", *measures, "longitude", "latitude", *_PIXEL_COLUMNS


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Lines of CSV, to be written as UTF-8 with their line ends as they are."""
    text = io.StringIO()
    for row in rows:
        values = [_escape_formula(cell) if isinstance(cell, str) else cell for cell in row]
        # Some spreadsheets also split at semicolons and tabs, after which a formula could start.
        has_separator = any(isinstance(cell, str) and (";" in cell or "\t" in cell) for cell in values)
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC if has_separator else csv.QUOTE_MINIMAL).writerow(values)
    return text.getvalue().encode(errors="backslashreplace").decode()


def _escape_formula(text: str) -> str:
    """`text`, after an apostrophe if a spreadsheet would take it for a formula."""
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text


def get_detection_rows(
    scene: str, detections: Detections, georeference: Georeference | None
) -> Iterator[tuple[object, ...]]:
    """The cells of `get_detection_columns` for each detection. Those of the map are empty without map coordinates."""
    try:
        columns = compute_map_fields(scene, detections, georeference)
        if georeference is not None and georeference.has_wgs84_transform:
            longitude, latitude = georeference.to_degrees(detections.polygons.mean(axis=1)).T
            columns["longitude"] = ((longitude + 180) % 360 - 180).round(DEGREE_DECIMALS)
            columns["latitude"] = latitude.round(DEGREE_DECIMALS)
    except UserError as error:
        logger.warning(f"{scene} is listed in pixels only, since {error}")
        columns = compute_map_fields(scene, detections, None)
    boxes = detections.boxes
    pixels = np.column_stack([boxes[:, :4].round(3), boxes[:, 4].round(6), detections.polygons.reshape(-1, 8).round(3)])
    columns |= dict(zip(_PIXEL_COLUMNS, pixels.T, strict=True))
    empty = np.full(len(detections), None)
    return zip(
        *(
            convert_to_cells(columns.get(column, empty))
            for column in get_detection_columns(bool(detections.heading_classes))
        ),
        strict=True,
    )
