import json
import logging
import os
import re
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress

import numpy as np
import pytest
import shapely

from rretina import UserError
from rretina.images.files import find_images, list_pixel_files
from rretina.images.io import image_size, open_scene
from rretina.images.vectors import read_layers
from tests.rasters import PLACES, place, rasterio, write_raster, write_shapes

PIXELS = np.random.default_rng(0).integers(1, 256, (64, 96, 3), np.uint8)


def whole(path):
    with open_scene(path) as scene:
        scene.is_empty(0, 0, scene.width, scene.height)
        return scene.window(0, 0, scene.width, scene.height)


def write_vrt(path, sources, bands=1, band_attributes="", extra=""):
    """A mosaic of 96 x 64 px sources, side by side."""
    rectangle = 'yOff="0" xSize="96" ySize="64"/>'
    text = f'<VRTDataset rasterXSize="{96 * len(sources)}" rasterYSize="64"><SRS>EPSG:32633</SRS>'
    text += f"<GeoTransform>{str(PLACES['utm'][1].to_gdal())[1:-1]}</GeoTransform>"
    for band in range(1, bands + 1):
        text += f'<VRTRasterBand dataType="Byte" band="{band}" {band_attributes}>{extra}'
        for index, source in enumerate(sources):
            text += f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename>'
            text += f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" {rectangle}'
            text += f'<DstRect xOff="{96 * index}" {rectangle}</SimpleSource>'
        text += "</VRTRasterBand>"
    path.write_text(text + "</VRTDataset>")
    return path


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.jp2", "JP2OpenJPEG", {"quality": 100, "reversible": True}),
        ("a.ntf", "NITF", {"icords": "N"}),
        ("a.img", "HFA", {}),
        ("a.dat", "ENVI", {}),
        ("a.png", "PNG", {}),
    ],
)
def test_other_formats_give_their_pixels_and_their_place(tmp_path, name, driver, options):
    path = write_raster(tmp_path / name, PIXELS, "utm", driver, **options)
    assert image_size(path) == (96, 64) and np.array_equal(whole(path), PIXELS)
    with open_scene(path) as scene:
        corners = np.array([[0.0, 0], [96, 64]])
        np.testing.assert_allclose(scene.georeference.to_degrees(corners), place("utm").to_degrees(corners), atol=2e-5)
    assert list_pixel_files(path) == [path, *tmp_path.glob("*.hdr")]


@pytest.mark.parametrize(("name", "driver"), [("a.jp2", "JP2OpenJPEG"), ("a.ntf", "NITF")])
@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_other_formats_are_not_read_in_part(tmp_path, name, driver):
    path = write_raster(tmp_path / name, PIXELS, driver=driver)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match="truncated"):
        whole(path)


def test_a_mosaic_of_mosaics_is_read_and_lists_its_files(tmp_path):
    (tmp_path / "parts").mkdir()
    left = write_raster(tmp_path / "parts/left & right.tif", PIXELS, "utm")
    right = write_raster(tmp_path / "parts/right.tif", PIXELS[::-1], "utm")
    inner = write_vrt(tmp_path / "parts/inner.vrt", ["right.tif"], 3)
    mosaic = write_vrt(tmp_path / "mosaic.vrt", ["parts/left &amp; right.tif", "parts/inner.vrt"], 3)
    assert np.array_equal(whole(mosaic), np.hstack([PIXELS, PIXELS[::-1]]))
    assert list_pixel_files(mosaic) == [mosaic, left, inner, right]
    right.unlink()
    with pytest.raises(UserError, match=r"right\.tif is missing"):
        open_scene(mosaic)


def test_a_mosaic_that_holds_itself_is_an_error(tmp_path):
    with pytest.raises(UserError, match="damaged"):
        whole(write_vrt(tmp_path / "a.vrt", ["a.vrt"]))


def test_a_warped_vrt_is_read(tmp_path):
    from rasterio.shutil import copy
    from rasterio.vrt import WarpedVRT

    with rasterio.open(write_raster(tmp_path / "a.tif", PIXELS, "utm")) as source, WarpedVRT(source, crs=3857) as vrt:
        copy(vrt, tmp_path / "a.vrt", driver="VRT")
        assert np.array_equal(whole(tmp_path / "a.vrt"), vrt.read().transpose(1, 2, 0))


def test_a_folder_gives_each_picture_once_and_names_the_rest(tmp_path, caplog):
    for name in ("a.tif", "b.jp2", "c.ecw", "a.tfw"):
        (tmp_path / name).touch()
    mosaic = write_vrt(tmp_path / "mosaic.vrt", ["a.tif"])
    with caplog.at_level(logging.WARNING, "rretina"):
        assert [path.name for path in find_images([tmp_path])] == ["a.tif", "b.jp2"]
    assert re.search(r"2 rasters left out.*c\.ecw, .*mosaic\.vrt", caplog.text)
    assert find_images([mosaic]) == [mosaic]


def test_rasters_that_their_extension_does_not_tell_are_named_too(tmp_path, caplog):
    for name, driver in ("a.tif", "GTiff"), ("cube.dat", "ENVI"), ("plain", "ENVI"), ("tiles.gpkg", "GPKG"):
        write_raster(tmp_path / name, PIXELS, "utm", driver)
    write_shapes(tmp_path / "area.gpkg", [shapely.box(0, 0, 1, 1)], "EPSG:4326")
    for name in "notes.dat", "README", "broken.gpkg":
        (tmp_path / name).write_text("text")
    before = sorted(tmp_path.iterdir())
    with caplog.at_level(logging.WARNING, "rretina"):
        assert find_images([tmp_path]) == [tmp_path / "a.tif"]
    assert re.search(r"3 rasters left out.*cube\.dat, .*plain, .*tiles\.gpkg", caplog.text)
    assert sorted(tmp_path.iterdir()) == before


def test_a_pixel_function_does_not_run_even_where_gdal_allows_it(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    write_raster(tmp_path / "a.tif", PIXELS, "utm")
    code = (
        "<PixelFunctionType>run</PixelFunctionType><PixelFunctionLanguage>Python</PixelFunctionLanguage>"
        f"<PixelFunctionCode>def run(*a, **k): open({str(tmp_path / 'ran')!r}, 'w')</PixelFunctionCode>"
    )
    inner = write_vrt(tmp_path / "inner.vrt", ["a.tif"], 1, 'subClass="VRTDerivedRasterBand"', code)
    for path in (inner, write_vrt(tmp_path / "outer.vrt", ["inner.vrt"])):
        with pytest.raises(UserError, match="pixel function"):
            whole(path)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def server(monkeypatch):
    """A server on this machine that notes each request, and answers that it has nothing."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.requests.append(self.rfile.readline())
            self.wfile.write(b"HTTP/1.0 404 Not Found\r\nContent-Length: 0\r\n\r\n")

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "2")
    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def rasters_that_fetch(folder, url):
    service = (
        f'<GDAL_WMS><Service name="TMS"><ServerUrl>{url}/${{z}}/${{x}}/${{y}}.png</ServerUrl></Service><DataWindow>'
        "<UpperLeftX>0</UpperLeftX><UpperLeftY>1</UpperLeftY><LowerRightX>1</LowerRightX><LowerRightY>0</LowerRightY>"
        "<TileLevel>0</TileLevel></DataWindow></GDAL_WMS>"
    )
    (folder / "service.tif").write_text(service)
    remote = write_vrt(folder / "curl.vrt", [f"/vsicurl/{url}/a.tif"])
    (folder / "lower.vrt").write_text(remote.read_text().replace("SourceFilename", "sourcefilename"))
    masked = write_raster(folder / "masked.tif", PIXELS, "utm")
    flags = '<Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata><SRS>'
    (folder / "masked.tif.msk").write_text(remote.read_text().replace("<SRS>", flags))
    with rasterio.open(write_raster(folder / "overviews.tif", PIXELS, "utm"), "r+") as raster:
        raster.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=f"{url}/overviews.tif")
    return [
        *(remote, masked, folder / "service.tif", folder / "lower.vrt", folder / "overviews.tif"),
        write_vrt(folder / "http.vrt", [f"{url}/b.tif"]),
        write_vrt(folder / "nested.vrt", ["http.vrt"]),
        write_vrt(folder / "service.vrt", ["service.tif"]),
    ]


def test_no_raster_fetches_anything(tmp_path, server):
    for path in rasters_that_fetch(tmp_path, server.url):
        with pytest.raises(UserError, match="gdal_translate"):
            whole(path)
    assert not server.requests


def vectors_that_fetch(folder, url):
    pointer = f'<OGRVRTDataSource><OGRVRTLayer name="a"><SrcDataSource>{url}/a.json</SrcDataSource></OGRVRTLayer>'
    for suffix in ("vrt", "gpkg", "kml"):
        (folder / f"pointer.{suffix}").write_text(pointer + "</OGRVRTDataSource>")
    link = {"type": "link", "properties": {"href": f"{url}/crs", "type": "proj4"}}
    (folder / "link.geojson").write_text(json.dumps({"type": "FeatureCollection", "crs": link, "features": []}))
    gml = write_shapes(folder / "schema.gml", [shapely.box(0, 0, 1, 1)])
    (folder / "schema.xsd").unlink()
    request = f"{url}/wfs?SERVICE=WFS&amp;VERSION=1.0.0&amp;REQUEST=DescribeFeatureType&amp;TYPENAME=schema"
    text = gml.read_text().replace("ogr:FeatureCollection", "wfs:FeatureCollection").replace("schema.xsd", request)
    gml.write_text(text.replace("xmlns:ogr=", 'xmlns:wfs="http://www.opengis.net/wfs" xmlns:ogr='))
    return [*folder.glob("pointer.*"), folder / "link.geojson", gml]


def test_no_vector_file_fetches_anything(tmp_path, server):
    *refused, gml = vectors_that_fetch(tmp_path, server.url)
    for path in refused:
        with pytest.raises(UserError, match=r"points to other files|is a link"):
            read_layers(path)
    assert read_layers(gml)[0].geometries[0].area == 1
    assert not server.requests


@pytest.mark.slow
def test_gdal_left_to_itself_would_fetch_for_each_of_those_files(tmp_path, server):
    script = """if True:
        import contextlib, sys, pyogrio, rasterio
        for line in sys.stdin:
            with contextlib.suppress(Exception), rasterio.open(line.strip()) as raster:
                raster.overviews(1), raster.read(masked=True)
            with contextlib.suppress(Exception):
                pyogrio.raw.read(line.strip())
            print(flush=True)"""
    paths = [*rasters_that_fetch(tmp_path, server.url), *vectors_that_fetch(tmp_path, server.url)]
    environment = os.environ | {"CPL_VSIL_CURL_NON_CACHED": "/vsicurl/"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-W", "ignore", "-c", script], text=True, env=environment, **pipes) as gdal:
        for path in paths:
            server.requests.clear()
            print(path, file=gdal.stdin, flush=True)
            gdal.stdout.readline()
            assert server.requests, path.name


def test_a_damaged_vrt_gives_a_picture_or_a_clear_error(tmp_path):
    write_raster(tmp_path / "a.tif", PIXELS, "utm")
    path, random, read = write_vrt(tmp_path / "a.vrt", ["a.tif"]), np.random.default_rng(0), 0
    content = path.read_bytes()
    for start in range(0, len(content), 2):
        path.write_bytes(content[:start] + random.choice([b"", b"9", b"<", b"-", b"\xff"]) + content[start + 1 :])
        with suppress(UserError):
            read += whole(path).ndim == 3
    assert read
