"""FAIR1M's XML."""

from pathlib import Path

from rretina.datasets.formats.common import Context, Format, Labels, Row, labels_from_rows
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.shapes import quadrilateral, reading_shape, to_points
from rretina.datasets.formats.values import to_name
from rretina.datasets.formats.xml_file import expect_root, line_of, xml_root

_TITLE = "FAIR1M XML"


def _recognises(file: LabelFile) -> bool:
    root = xml_root(file)
    return root.tag == "annotation" and next(root.iter("possibleresult"), None) is not None


def _read(file: LabelFile, image: Path | None, context: Context) -> Labels:
    root, rows = expect_root(file, "annotation", _TITLE), []
    for item in root.iter("object"):
        with reading_shape(file.path, line_of(item), context, "object"):
            unit = (item.findtext("coordinate") or "pixel").strip()
            if unit.lower() != "pixel":
                raise ValueError(f"<coordinate> must be pixel, but is {unit[:40]!r}")
            name = to_name(item.findtext("possibleresult/name"))
            points = to_points([(point.text or "").split(",") for point in item.iterfind("points/point")])
            rows.append(Row(quadrilateral(points), name, 0, line_of(item)))
    return labels_from_rows(_TITLE, rows, root.findtext("size/width"), root.findtext("size/height"))


FAIR1M = Format("fair1m", (".xml",), _recognises, read=_read)
