"""HRSC2016's XML. Every object is a `ship`: the finer classes are not read."""

from pathlib import Path

from rretina.datasets.formats.common import Context, Format, Labels, Row, labels_from_rows
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.shapes import reading_shape
from rretina.datasets.formats.values import to_flag
from rretina.datasets.formats.voc import object_polygon, read_decimal_commas
from rretina.datasets.formats.xml_file import expect_root, line_of, xml_root

_TITLE = "HRSC2016 XML"


def _read(file: LabelFile, image: Path | None, context: Context) -> Labels:
    root, rows = expect_root(file, "HRSC_Image", _TITLE), []
    read_decimal_commas(file, root)
    for item in root.iter("hrsc_object"):
        with reading_shape(file.path, line_of(item), context, "object"):
            polygon = object_polygon(item, file.path, context)
            rows.append(Row(polygon, "ship", to_flag(item.findtext("difficult")), line_of(item)))
    return labels_from_rows(_TITLE, rows, root.findtext("img_sizewidth"), root.findtext("img_sizeheight"))


HRSC = Format("hrsc", (".xml",), lambda file: xml_root(file).tag == "hrsc_image", read=_read)
