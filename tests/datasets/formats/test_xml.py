"""VOC-style, RSDD-SAR and FAIR1M XML."""

import math

import numpy as np
import pytest
from PIL import Image

from rretina import UserError
from rretina.config import DataConfig
from rretina.datasets.load import read_dataset
from tests.samples import DATASET_CASES, read_image, read_objects, write

BOX = [10, 20, 50, 20, 50, 40, 10, 40]
TURNED = [20, 10, 52, 34, 40, 50, 8, 26]
ANGLE = math.atan2(3, 4)


def voc(*shapes, name="ship", head=""):
    objects = "".join(f"\n<object><name>{name}</name>{shape}</object>" for shape in shapes)
    return f"<annotation>{head}{objects}</annotation>"


def polygon(values, first=1):
    pairs = enumerate(zip(values[::2], values[1::2], strict=True), first)
    return f"<polygon>{''.join(f'<x{i}>{x}</x{i}><y{i}>{y}</y{i}>' for i, (x, y) in pairs)}</polygon>"


def robndbox(cx=30, cy=30, w=40, h=20, angle=0):
    sides = f"<cx>{cx}</cx><cy>{cy}</cy><w>{w}</w><h>{h}</h><angle>{angle}</angle>"
    return f"<type>robndbox</type><robndbox>{sides}</robndbox>"


def corner_set(corners):
    return sorted(np.reshape(corners, (4, 2)).tolist())


TWELVE = [10, 20, 20, 20, 30, 20, 40, 20, 50, 20, 50, 30, 50, 40, 40, 40, 30, 40, 20, 40, 10, 40, 10, 30]


@pytest.mark.parametrize(
    "shape",
    [
        polygon(TWELVE),
        polygon(TWELVE, first=0),
        polygon(BOX + BOX[:2]),
        polygon([10, 20, 20, 20, 20, 40, 10, 40]) + polygon([40, 20, 50, 20, 50, 40, 40, 40]),
    ],
)
def test_every_point_of_a_polygon_counts(tmp_path, shape):
    ((corners, _, _),) = read_objects(write(tmp_path, {"a.xml": voc(shape)}))
    assert corner_set(corners) == corner_set(BOX)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (polygon(TWELVE).replace("<y7>40</y7>", ""), "<y7> must be a number, but is missing"),
        (polygon(BOX[:4]), "<x3> must be a number, but is missing"),
        (robndbox(cx="1,234"), "ambiguous: '1,234' could be 1234 or 1.234"),
        (robndbox(angle=36.9), "--box-format xywhd"),
    ],
)
def test_a_shape_that_cannot_be_read_names_its_cause(tmp_path, shape, message):
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        read_objects(write(tmp_path, {"a.xml": voc(shape)}))


def test_another_decimal_comma_settles_three_decimals(tmp_path):
    write(tmp_path, {"a.xml": voc(robndbox(cx="30,000", w="40,0"))})
    assert read_objects(tmp_path) == [(BOX, "ship", 0)]


def test_degrees_are_read_when_the_user_says_so(tmp_path):
    write(tmp_path, {"a.xml": voc(robndbox(angle=math.degrees(ANGLE)))})
    assert read_objects(tmp_path, options=DataConfig(box_format="xywhd"))[0][0] == TURNED


def test_dronevehicles_points_are_counted(tmp_path):
    point = "<point><x>5</x><y>6</y></point>"
    dataset = read_dataset(write(tmp_path, {"a.png": (60, 60), "a.xml": voc(point, polygon(BOX), point)}))
    assert len(dataset.scenes[0].objects) == 1
    (warning,) = dataset.warnings
    assert warning.startswith("2 objects left out") and "'point'" in warning and "line 4" in warning


@pytest.mark.parametrize(
    ("head", "format", "sides"),
    [("<polarization>HH</polarization>", None, (20, 40)), ("", "rsdd", (20, 40)), ("<polarization/>", "voc", (40, 20))],
)
def test_rsdds_angle_is_that_of_h(tmp_path, head, format, sides):
    write(tmp_path, {"a.xml": voc(robndbox(30, 30, *sides, ANGLE), head=head)})
    assert read_objects(tmp_path, options=DataConfig(label_format=format))[0][0] == TURNED


@pytest.mark.parametrize("orientation", range(1, 9))
def test_rolabelimgs_boxes_stay_on_their_object_in_a_turned_photo(tmp_path, orientation):
    stored, exif = np.zeros((64, 96, 3), np.uint8), Image.Exif()
    stored[8:16, 16:40], exif[274] = 255, orientation
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif)
    size = "<size><width>96</width><height>64</height></size>"
    (scene,) = read_dataset(write(tmp_path, {"a.xml": voc(robndbox(28, 12, 24, 8), head=size)})).scenes
    upright = read_image(tmp_path / "a.jpg")
    bright, corners = np.argwhere(upright[..., 0] > 128)[:, ::-1], scene.objects.polygons[0]
    assert [*corners.min(axis=0), *corners.max(axis=0)] == [*bright.min(axis=0), *bright.max(axis=0) + 1]
    assert scene.stated_size == upright.shape[1::-1]


def test_only_rolabelimgs_boxes_are_turned(tmp_path):
    case = DATASET_CASES / "rolabelimg_exif3"
    assert read_dataset(case).scenes[0].objects.polygons.mean(axis=1) == pytest.approx(np.array([[76, 49]]))
    write(tmp_path, {"a.jpg": (case / "a.jpg").read_bytes(), "a.xml": voc(polygon(BOX))})
    assert read_objects(tmp_path)[0][0] == BOX


@pytest.mark.parametrize(
    ("declared", "actual", "name"),
    [
        ("windows-1251", "cp1251", "судно"),
        ("Shift_JIS", "cp932", "船①"),
        ("GB2312", "gbk", "SUV车"),
        ("EUC-KR", "euc-kr", "선박"),
        ("ISO-8859-1", "latin-1", "pääsky"),
        ("ISO-8859-2", "iso-8859-2", "łódź"),
        ("windows-1251", "utf-8", "судно"),
        ("UTF-16", "gbk", "飞机"),
        ("UTF-16", "utf-16", "飞机"),
        ("no-such-name", "utf-8", "飞机"),
    ],
)
def test_the_declared_encoding(tmp_path, declared, actual, name):
    text = f'<?xml version="1.0" encoding="{declared}"?>\n' + voc(polygon(BOX), name=name)
    assert read_objects(write(tmp_path, {"a.xml": text.encode(actual)})) == [(BOX, name, 0)]


def test_the_users_encoding_beats_the_declaration(tmp_path):
    text = "<?xml version='1.0' encoding='ISO-8859-1'?>" + voc(polygon(BOX), name="судно")
    write(tmp_path, {"a.xml": text.encode("koi8-r")})
    assert read_objects(tmp_path, options=DataConfig(encoding="koi8-r")) == [(BOX, "судно", 0)]


def test_fair1ms_points_are_pairs_and_must_be_pixels(tmp_path):
    text = (DATASET_CASES / "fair1m/train/part1/labelXml/14.xml").read_text()
    write(tmp_path, {"a.xml": text.replace(".000000", "").replace("59,42", "59,142")})
    assert [59, 142] in corner_set(read_objects(tmp_path)[0][0])
    with pytest.raises(UserError, match="<coordinate> must be pixel"):
        read_objects(write(tmp_path, {"a.xml": text.replace(">pixel<", ">geodegree<")}))


@pytest.mark.parametrize("format", ["hrsc", "fair1m", "cvat"])
def test_a_wrongly_named_format_is_refused(tmp_path, format):
    with pytest.raises(UserError, match=r"a\.xml"):
        read_objects(write(tmp_path, {"a.xml": voc(polygon(BOX))}), options=DataConfig(label_format=format))


def test_a_polygon_of_point_elements_goes_before_the_upright_box(tmp_path):
    points = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in zip(TURNED[::2], TURNED[1::2], strict=True))
    upright = "<bndbox><xmin>8</xmin><ymin>10</ymin><xmax>52</xmax><ymax>50</ymax></bndbox>"
    assert read_objects(write(tmp_path, {"a.xml": voc(f"{upright}<polygon>{points}</polygon>")}))[0][0] == TURNED
