"""Five-number boxes, YOLO's variants, UCAS-AOD, ICDAR, and DOTA's extras."""

import json
import math

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from rretina import UserError
from rretina.config import DataConfig
from rretina.datasets.load import read_dataset
from tests.samples import SHIP, listed, write

TURNED = [20, 10, 52, 34, 40, 50, 8, 26]
CORNERS = "20 10 52 34 40 50 8 26"
FRACTIONS = "0.2 0.125 0.52 0.425 0.4 0.625 0.08 0.325"
ANGLE = math.atan2(3, 4)
FIVE_NUMBERS = {
    "xywhr": [30, 30, 40, 20, ANGLE],
    "xywhd": [30, 30, 40, 20, math.degrees(ANGLE)],
    "detectron2": [30, 30, 40, 20, -math.degrees(ANGLE)],
    "odtk": [10, 20, 40, 20, -ANGLE],
}


def read(root, text, name="a.txt", **options):
    write(root, {"a.png": (100, 80), "classes.txt": "car\nship\n", name: text})
    dataset = read_dataset(root, options=DataConfig(**options))
    return listed(dataset.scenes[0].objects, dataset.classes)


def words(numbers):
    return " ".join(map(str, numbers))


@pytest.mark.parametrize("convention", FIVE_NUMBERS)
def test_five_numbers_in_each_convention_and_each_kind_of_file(tmp_path, convention):
    box = FIVE_NUMBERS[convention]
    fractions = np.divide(box, (100, 80, 100, 80, 1)).tolist()
    for row in (f"1 {words(box)}", f"1 {words(fractions)}", f"ship {words(box)}", f"{words(box)} ship 0"):
        assert read(tmp_path, f"{row}\n", box_format=convention) == [(TURNED, "ship", 0)]
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "ship"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": box}],
    }
    assert read(tmp_path / "coco", json.dumps(coco), "a.json", box_format=convention) == [(TURNED, "ship", 0)]


def test_degrees_are_not_read_as_radians(tmp_path):
    with pytest.raises(UserError, match=r"exceed a full turn.*xywhd"):
        read(tmp_path, f"1 {words(FIVE_NUMBERS['xywhd'])}", box_format="xywhr")


@pytest.mark.parametrize(
    ("row", "format", "name"),
    [
        (f"1 {CORNERS}", "yolo-pixels", "ship"),
        (f"{CORNERS} 7", "dota", "7"),
        (CORNERS, "icdar", "text"),
    ],
)
def test_rows_of_bare_numbers_get_one_message_and_are_read_when_named(tmp_path, row, format, name):
    write(tmp_path, {"b.png": (100, 80), "b.txt": f"{row}\n" * 30})
    with pytest.raises(UserError, match=rf"--label-format.*{format}.*1 other file") as error:
        read(tmp_path, f"{row}\n" * 30)
    assert "\n" not in str(error.value)
    assert read(tmp_path, row, label_format=format) == [(TURNED, name, 0)]


@pytest.mark.parametrize(
    "outline",
    [
        f"{FRACTIONS} 0.2 0.125",
        f"{FRACTIONS} 0.14 0.225",
        f"{FRACTIONS} 0.14 0.225 0.2 0.125",
        f"0.17 0.175 {FRACTIONS} 0.11 0.275 0.14 0.225",
    ],
)
def test_a_yolo_outline_becomes_its_smallest_rectangle(tmp_path, outline):
    for corners, name, _ in read(tmp_path, f"1 {outline}\n1 {FRACTIONS}\n"):
        assert name == "ship" and sorted(np.reshape(corners, (4, 2)).tolist()) == [
            [8, 26],
            [20, 10],
            [40, 50],
            [52, 34],
        ]


UCAS = [*TURNED, 36.87, 8, 10, 44, 40]


@pytest.mark.parametrize(
    ("folder", "row", "name"),
    [
        ("CAR", "\t".join(f"{value:e}" for value in UCAS) + "\t\r\n", "CAR"),
        ("Annotations", f"airplane\t{words(UCAS)}", "airplane"),
        ("Annotations", f"light van {words(UCAS)}", "light van"),
    ],
)
def test_ucas_aods_class_is_a_leading_word_or_the_folder(tmp_path, folder, row, name):
    assert read(tmp_path / folder, row) == [(TURNED, name, 0)]


ICDAR = CORNERS.replace(" ", ",")


@pytest.mark.parametrize("word", ["EXIT", "1,234", "$5 # each", "a, b", '"', ",", "7", "ship 1", "//", "Latin,###x"])
def test_an_icdar_transcription_may_be_anything(tmp_path, word):
    text = f"\ufeff{ICDAR},{word}\r\n{ICDAR},###\r\n{ICDAR},Arabic,###\r\n"
    assert read(tmp_path, text) == [(TURNED, "text", flag) for flag in (0, 2, 2)]


def test_icdars_folders_and_prefix_show_the_format_without_any_unreadable_word(tmp_path):
    labels = "ch4_training_localization_transcription_gt"
    files = {f"ch4_training_images/img_{i}.jpg": (100, 80) for i in (1, 2)}
    dataset = read_dataset(
        write(tmp_path, files | {f"{labels}/gt_img_1.txt": f"{ICDAR},EXIT", f"{labels}/gt_img_2.txt": ""})
    )
    assert dataset.classes == ("text",) and [len(scene.objects) for scene in dataset.scenes] == [1, 0]


def test_words_do_not_become_classes_beside_an_icdar_file(tmp_path):
    write(tmp_path, {"b.png": (100, 80), "b.txt": f"{ICDAR},###"})
    with pytest.raises(UserError, match="--label-format: icdar or dota"):
        read(tmp_path, f"{ICDAR},EXIT")


@pytest.mark.parametrize(
    ("name", "flag"),
    [("annfiles/P1__1024__0___824", 1), ("labelTxt/P1__1024__0___824", 1), ("labelTxt/P1__1__0___600", 2), ("P1", 2)],
)
def test_flag_2_means_cut_in_mmrotates_tiles_and_ignored_elsewhere(tmp_path, name, flag):
    dataset = read_dataset(write(tmp_path, {f"{name}.txt": "-5 10 40 10 40 20 -5 20 ship 2"}), need_images=False)
    assert dataset.scenes[0].objects.flags.tolist() == [flag] and ("mmrotate" in str(dataset.warnings)) == (flag == 1)


@pytest.mark.parametrize(("text", "gsd"), [("0.146", 0.146), ("null", None), ("1.3e-06", None), ("0", None)])
def test_the_gsd_header(tmp_path, text, gsd):
    write(tmp_path, {"a.txt": f"imagesource:GoogleEarth\r\ngsd:{text}\r\n{SHIP}"})
    assert read_dataset(tmp_path, need_images=False).scenes[0].gsd == gsd


SOUND = {
    "five numbers": (f"1 {words(FIVE_NUMBERS['xywhd'])}", {"box_format": "xywhd"}),
    "five numbers and a name": (f"{words(FIVE_NUMBERS['odtk'])} ship 1", {"box_format": "odtk"}),
    "five fractions": ("1 0.3 0.3 0.4 0.2 0.5", {"box_format": "xywhr"}),
    "outline": (f"1 {FRACTIONS} 0.14 0.225", {}),
    "yolo-pixels": (f"1 {CORNERS}", {"label_format": "yolo-pixels"}),
    "ucas-aod": (words(UCAS), {}),
    "icdar": (f"{ICDAR},###", {}),
    "named icdar": (f"{ICDAR},EXIT", {"label_format": "icdar"}),
}
PIECES = [*'\0\n\r\t ,;.-"#|', "nan", "1e999", "9" * 30, "船", "٣", "", "0", " 0", "###"]


@pytest.mark.parametrize("kind", SOUND)
def test_a_damaged_row_gives_a_result_or_a_clear_error_and_spares_the_others(tmp_path, kind):
    row, options = SOUND[kind]
    (sound,) = read(tmp_path, row, **options)
    pieces = st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=3)

    @settings(max_examples=60)
    @given(st.lists(st.tuples(st.integers(0, len(row)), st.integers(0, 6), pieces), min_size=1, max_size=3))
    def check(edits):
        damaged = row.encode()
        for start, length, piece in edits:
            damaged = damaged[:start] + piece + damaged[start + length :]
        try:
            found = read(tmp_path, f"{row}\n".encode() * 3 + damaged, **options)
        except UserError as error:
            assert "a.txt" in str(error)
        else:
            assert found[:3] == [sound] * 3 and np.isfinite([corners for corners, _, _ in found]).all()

    check()


@settings(max_examples=40)
@given(st.tuples(*[st.floats(3, 70)] * 4, st.floats(-180, 180)))
def test_five_numbers_turn_as_shapely_turns_a_box(tmp_path_factory, box):
    cx, cy, w, h, degrees = box
    ((corners, _, _),) = read(tmp_path_factory.mktemp("box"), f"1 {words(box)}", box_format="xywhd")
    expected = shapely.affinity.rotate(shapely.box(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2), degrees)
    assert shapely.Polygon(np.reshape(corners, (4, 2))).hausdorff_distance(expected) < 0.002


@pytest.mark.parametrize(("words", "warned"), [("EXIT the Theatre 62-03 Carpark", True), ("a b c d " * 5, False)])
def test_words_that_seldom_repeat_get_a_warning(tmp_path, words, warned):
    rows = "".join(f"{left},10,40,10,40,20,10,20,{word}\n" for left, word in enumerate(words.split()))
    write(tmp_path, {"a.png": (64, 64), "a.txt": rows})
    assert any("--label-format icdar" in warning for warning in read_dataset(tmp_path).warnings) == warned
    assert not read_dataset(tmp_path, options=DataConfig(label_format="dota")).warnings


@pytest.mark.parametrize("named", ["yolo-pixels", "dota", "icdar"])
def test_fractions_that_are_read_as_pixels_get_a_warning(tmp_path, named):
    write(tmp_path, {"a.png": (64, 64), "a.txt": "0 .1 .1 .4 .1 .4 .2 .1 .2\n", "classes.txt": "ship"})
    (warning,) = read_dataset(tmp_path, options=DataConfig(label_format=named)).warnings
    assert "fractions" in warning


@pytest.mark.parametrize("start", ["", "Ground truth\n\n"])
@pytest.mark.parametrize("row", ["10,10,4.0E+01,10,40,20,10,20,12", "10\t10\t40\t10\t40\t20\t10\t20\t###"])
def test_icdar_files_pair_however_they_were_saved(tmp_path, start, row):
    dataset = read_dataset(write(tmp_path, {"images/a.png": (64, 64), "gt/gt_a.txt": start + row}))
    assert dataset.classes == ("text",) and dataset.scenes[0].objects.polygons[0, 1, 0] == 40


@pytest.mark.parametrize(
    ("names", "warned"), [("sep=;\nship;\nsmall\xa0car;\n", False), ("ship\n\nsmall car\n\n", True)]
)
def test_a_list_of_classes_from_a_spreadsheet_or_with_a_gap(tmp_path, names, warned):
    write(tmp_path, {"a.png": (64, 64), "a.txt": "1 .1 .1 .4 .1 .4 .2 .1 .2\n", "classes.txt": names})
    dataset = read_dataset(tmp_path)
    assert dataset.classes == ("small car",) and bool(dataset.warnings) == warned
