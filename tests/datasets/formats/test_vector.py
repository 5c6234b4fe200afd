import json

import numpy as np
import pytest
import shapely

from rretina import UserError
from rretina.config import DataConfig
from rretina.datasets.load import read_dataset
from tests.samples import DATASET_CASES, listed, noise, read_objects, write

rasterio, geopandas = pytest.importorskip("rasterio"), pytest.importorskip("geopandas")
SUFFIXES = [".geojson", ".gpkg", ".shp"]
FIRST, SECOND = shapely.box(500_005, 4_000_080, 500_025, 4_000_090), shapely.box(500_030, 4_000_080, 500_040, 4_000_085)
BOUNDS = [[10, 20, 50, 40], [60, 30, 80, 40]]


@pytest.fixture
def folder(tmp_path):
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_100)}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 100, 50, 3, dtype="uint8", **place) as raster:
        raster.write(noise(100, 50).transpose(2, 0, 1))
    return tmp_path


def save(path, geometries, fields, crs="EPSG:32631", **options):
    geopandas.GeoDataFrame(fields, geometry=geometries, crs="EPSG:32631").to_crs(crs).to_file(path, **options)


def read(folder):
    dataset = read_dataset(folder)
    objects = dataset.scenes[0].objects
    bounds = np.hstack([objects.polygons.min(axis=1), objects.polygons.max(axis=1)]).round(2).tolist()
    return bounds, [name for _, name, _ in listed(objects, dataset.classes)], " ".join(dataset.warnings)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3035", "EPSG:4258", "ESRI:54009"])
def test_each_part_of_a_multipolygon_is_an_object_in_any_system(folder, suffix, crs):
    if suffix == ".geojson" and crs.startswith("ESRI"):  # GDAL names only EPSG's systems in GeoJSON.
        crs = "EPSG:3857"
    save(folder / f"a{suffix}", [shapely.MultiPolygon([FIRST, SECOND])], {"class": ["båt"]}, crs)
    assert read(folder) == (BOUNDS, ["båt", "båt"], "")


@pytest.mark.parametrize("suffix", [".gpkg", ".shp"])
def test_a_system_with_no_code(folder, suffix):
    save(folder / f"a{suffix}", [FIRST], {"class": ["ship"]}, "+proj=aeqd +lat_0=36 +lon_0=3.1 +datum=WGS84")
    assert read(folder)[0] == BOUNDS[:1]


def test_the_two_ships_of_one_feature():
    assert [name for _, name, _ in read_objects(DATASET_CASES / "geojson_multi")] == ["ship"] * 3


@pytest.mark.filterwarnings("ignore:Column names longer", "ignore:Normalized/laundered")
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("fields", "names", "warning"),
    [
        ({"class_id": [3, 7]}, ["3", "7"], ""),
        ({"category_id": [3, 7], "source": ["x", "x"]}, ["3", "7"], ""),
        ({"class_id": [3, 7], "label": ["tug", "barge"]}, ["tug", "barge"], ""),
        ({"class_id": [3, 7], "kind": ["tug", "barge"]}, ["tug", "barge"], "field 'kind'"),
        ({"code": [3, 7]}, ["object", "object"], "every class is 'object'"),
        ({"id": [3, 7]}, ["object", "object"], ""),
    ],
)
def test_the_field_that_holds_the_class(folder, suffix, fields, names, warning):
    save(folder / f"a{suffix}", [FIRST, SECOND], fields)
    _, found, warnings = read(folder)
    assert found == names and warning in warnings and bool(warning) == bool(warnings)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])
def test_features_that_are_no_boxes_are_counted(folder, suffix):
    shapes = [FIRST.centroid, shapely.GeometryCollection([FIRST, SECOND.centroid]), None, SECOND.boundary]
    save(folder / f"a{suffix}", shapes, {"class": ["ship"] * 4, "difficult": [None, 1, None, 0]})
    bounds, _, warnings = read(folder)
    assert bounds == BOUNDS[:1] and read_objects(folder)[0][2] == 1
    assert "2 features left out" in warnings and all(kind in warnings for kind in ("Point", "Line", "no geometry"))


def test_a_geopackages_layers_name_the_classes(folder):
    save(folder / "a.gpkg", [FIRST], {}, layer="tug")
    save(folder / "a.gpkg", [SECOND], {}, layer="barge")
    bounds, names, warnings = read(folder)
    assert dict(zip(names, bounds, strict=True)) == {"tug": BOUNDS[0], "barge": BOUNDS[1]}
    assert "several layers" in warnings


@pytest.mark.parametrize(("lost", "message"), [(".prj", r"its \.prj"), (".dbf", r"its \.dbf"), (".shx", "shx")])
def test_a_shapefile_that_lacks_a_part(folder, lost, message):
    save(folder / "a.shp", [FIRST], {"class": ["ship"]})
    (folder / f"a{lost}").unlink()
    with pytest.raises(UserError, match=message):
        read_dataset(folder)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_that_points_to_another_is_not_followed(folder, suffix):
    save(folder / ".other.gpkg", [FIRST], {"class": ["ship"]}, layer="a")
    source = '<SrcDataSource relativeToVRT="1">.other.gpkg</SrcDataSource>'
    write(folder, {f"a{suffix}": f'<OGRVRTDataSource><OGRVRTLayer name="a">{source}</OGRVRTLayer></OGRVRTDataSource>'})
    with pytest.raises(UserError, match=rf"a\{suffix}"):
        read_dataset(folder)


def test_geojson_gives_the_numbers_of_the_first_release_to_the_last_bit(folder):
    """Stored runs resume on a fingerprint of their objects."""
    from rasterio.warp import transform

    rings = np.random.default_rng(0).uniform((3, 36.1446), (3.0005, 36.1456), (20, 1, 2))
    rings = rings + np.array([(0, 0), (4e-5, 0), (4e-5, -2e-5), (0, -2e-5), (0, 0)])
    features = [{"geometry": {"type": "Polygon", "coordinates": [ring]}} for ring in rings.tolist()]
    turned = rasterio.Affine(0.31, 0.07, 500_000.3, 0.07, -0.31, 4_000_100.7)
    with rasterio.open(folder / "a.tif", "r+") as raster:
        raster.transform = turned
    (scene,) = read_dataset(write(folder, {"a.geojson": json.dumps({"features": features})})).scenes
    for ring, polygon in zip(rings, scene.objects.polygons, strict=True):
        x, y = np.array(transform("EPSG:4326", "EPSG:32631", *ring.T.tolist()))
        assert (polygon == (np.stack([x, y, np.ones(5)], axis=1) @ np.reshape(~turned, (3, 3))[:2].T)[:4]).all()


@pytest.mark.parametrize(
    ("name", "encoding", "named", "warning"),
    [
        ("渔船", "gbk", None, "GBK"),
        ("bâteau", "cp1252", None, "1252"),
        ("船", "utf-8", None, ""),
        ("судно", "cp1251", "cp1251", ""),
    ],
)
def test_a_shapefile_that_states_no_encoding(folder, name, encoding, named, warning):
    save(folder / "a.shp", [FIRST], {"class": [name]}, encoding=encoding)
    (folder / "a.cpg").unlink()
    dataset = read_dataset(folder, options=DataConfig(encoding=named))
    assert dataset.classes == (name,)
    assert warning in dataset.warnings[0] if warning else not dataset.warnings


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"class_id": [1, 2], "type": ["x", "x"]}, "'type', which disagrees with 'classid'"),
        ({"code": [1, 2], "source": ["x", "x"]}, "the classes are those in 'source'"),
    ],
)
def test_a_field_that_may_merge_classes_gets_a_warning(folder, fields, warning):
    save(folder / "a.geojson", [FIRST, SECOND], fields)
    _, names, warnings = read(folder)
    assert names == ["x", "x"] and warning in warnings


def test_geojson_in_a_json_file_is_read_when_named(folder):
    save(folder / "a.json", [FIRST], {"class": ["ship"]}, driver="GeoJSON")
    with pytest.raises(UserError, match=r"a\.json.*--label-format"):
        read_dataset(folder)
    assert read_dataset(folder, options=DataConfig(label_format="vector")).classes == ("ship",)


def test_labels_names_the_layer_of_a_single_raster(folder, tmp_path_factory):
    save(layer := tmp_path_factory.mktemp("elsewhere") / "boats.gpkg", [FIRST], {"class": ["ship"]})
    dataset = read_dataset(folder, options=DataConfig(labels=str(layer)))
    assert [(scene.name, len(scene.objects), scene.splits) for scene in dataset.scenes] == [("a", 1, frozenset())]
