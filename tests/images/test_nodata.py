import numpy as np
import pytest
import shapely

from rretina.geometry import boxes_to_polygons
from rretina.images.io import open_scene
from rretina.images.nodata import compute_nodata_fraction
from tests.rasters import write_raster


@pytest.mark.parametrize("marked_by", ["value", "alpha", "nan"])
def test_the_fraction_on_a_collar_is_what_shapely_gives(tmp_path, marked_by):
    y, x = np.mgrid[:1500, :1500] + 0.5
    data = (x + y > 1500)[..., None]
    pixels = {"value": data * np.uint8([9, 0, 9]), "alpha": data * np.uint8([9] * 4), "nan": np.where(data, 1, np.nan)}
    path = write_raster(tmp_path / "a.tif", pixels[marked_by], "utm", nodata=0 if marked_by == "value" else None)
    boxes = np.random.default_rng(0).uniform((100, -60, 40, 10, -1.5), (1400, 60, 90, 40, 1.5), (200, 5))
    boxes[:, 1] += 1500 - boxes[:, 0]
    polygons = boxes_to_polygons(boxes)
    shapes, collar = shapely.polygons(polygons), shapely.Polygon([(-99, -99), (1599, -99), (-99, 1599)])
    with open_scene(path) as scene:
        np.testing.assert_allclose(
            compute_nodata_fraction(scene, polygons), shapely.area(shapes & collar) / shapely.area(shapes), atol=0.07
        )
        # Outside the scene is neither data nor nodata.
        at_the_border = boxes_to_polygons([[0, 50, 40, 20, 0], [1505, 900, 40, 20, 0], [-99, -99, 9, 9, 0]])
        assert compute_nodata_fraction(scene, at_the_border).tolist() == [1, 0, 0]


def test_black_is_data_unless_the_scene_says_otherwise():
    scene = open_scene(np.zeros((50, 50, 3), np.uint8))
    assert not scene.has_nodata and compute_nodata_fraction(scene, boxes_to_polygons([[20, 20, 9, 9, 0]])).tolist() == [
        0
    ]
