"""SODA-A's JSON, one file an image."""

from pathlib import Path

from rretina._errors import UserError
from rretina.datasets.formats.common import REGION, Context, Format, Labels, Row, labels_from_rows
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.shapes import as_mapping, flat_points, quadrilateral, reading_shape
from rretina.datasets.formats.values import to_name
from rretina.structures import IGNORED

# By category id, for files that list no categories.
_CLASSES = (
    *("airplane", "helicopter", "small-vehicle", "large-vehicle", "ship"),
    *("container", "storage-tank", "swimming-pool", "windmill", "ignore"),
)
_REGION_ID = "9"  # Whatever a file calls it.


def _recognises(file: LabelFile) -> bool:
    """Where COCO has a list of images, this has the one image's record."""
    document = as_mapping(file.json)
    items = document.get("annotations")
    if not isinstance(items, list):
        return False
    return "file_name" in as_mapping(document.get("images")) or any("poly" in as_mapping(item) for item in items[:1])


def _read(file: LabelFile, image: Path | None, context: Context) -> Labels:
    document = as_mapping(file.json)
    items, categories = document.get("annotations"), document.get("categories")
    if not isinstance(items, list):
        raise UserError(f"{file.path}: a SODA-A file needs a list of 'annotations'. Restore it, or move it away.")
    listed = map(as_mapping, categories if isinstance(categories, list) else [])
    names = {str(index): name for index, name in enumerate(_CLASSES)}
    names |= {str(category.get("id")): category.get("name", "") for category in listed}
    rows = []
    for index, item in enumerate(map(as_mapping, items)):
        location = f"annotations[{index}]"
        with reading_shape(file.path, location, context, "annotation"):
            if str(item.get("category_id")) not in names:
                raise ValueError(f"no category has the id {item.get('category_id')!r}")
            if not isinstance(item.get("poly"), list):
                raise ValueError("'poly' must be a list of 8 or more numbers")
            polygon, name = quadrilateral(flat_points(item["poly"])), to_name(names[str(item["category_id"])])
            is_region = name == "ignore" or str(item["category_id"]) == _REGION_ID
            rows.append(Row(polygon, REGION, IGNORED, location) if is_region else Row(polygon, name, 0, location))
    record = as_mapping(document.get("images"))
    return labels_from_rows("SODA-A", rows, record.get("width"), record.get("height"))


SODA_A = Format("soda-a", (".json",), _recognises, read=_read)
