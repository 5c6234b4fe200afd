import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rretina import DOTA_CLASSES, UserError
from rretina.datasets.cleaning import trainable
from rretina.datasets.load import read_dataset
from rretina.datasets.text import Problems, read_table
from tests.samples import CASES, CLEAN, CLEAN_OBJECTS, SHIP, listed, read_objects, write

CORNERS = "10 10 40 10 40 20 10 20"


def cases(folder):
    return pytest.mark.parametrize("path", sorted((CASES / folder).iterdir()), ids=lambda path: path.stem)


@cases("same_as_clean")
@pytest.mark.parametrize("classes", [DOTA_CLASSES, None])
def test_cases_that_equal_the_clean_file(path, classes):
    expected = CLEAN_OBJECTS
    if path.stem == "counter_clockwise":  # The same ship, but its first edge, which is its front, is another one.
        expected = [([95, 130, 100, 100, 160, 110, 155, 140], "ship", 0), *CLEAN_OBJECTS[1:]]
    assert read_objects(path, classes=classes) == expected


@cases("error_on_line_2")
def test_cases_with_an_error(path):
    with pytest.raises(UserError, match=f"{path.name}, line 2: "):
        read_objects(path, classes=DOTA_CLASSES)


@cases("warning_on_line_4")
def test_cases_that_training_leaves_out_and_evaluation_keeps(path):
    dataset = read_dataset(path, classes=DOTA_CLASSES, need_images=False)
    (scene,), (warning,) = trainable(dataset.scenes)
    assert len(dataset.scenes[0].objects) == 4
    assert listed(scene.objects, DOTA_CLASSES) == CLEAN_OBJECTS
    assert warning.startswith("1 ") and f"{path.name}, line 4" in warning


SAVED_AS = {
    **{name: CLEAN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "old_mac_lines": CLEAN.replace("\n", "\r"),
    "title": "Harbour survey, 3 May 2024\nx1 y1 x2 y2 x3 y3 x4 y4 class difficult\n" + CLEAN,
    "more_titles": "Ships in batch 2 of 3\nTable 1\ngsd: 0.5\nFrom 2024-05-03 10:00 to 2024-05-04 11:30\n" + CLEAN,
    "numbered_columns": "x[0] y[0] x[1] y[1] x[2] y[2] x[3] y[3] class\n" + CLEAN,
    "comments": "# 1 2 3 4 5 6 7 8 ship 0\n" + CLEAN.replace("ship 0", "ship 0  # checked"),
    "semicolons_and_decimal_commas": CLEAN.replace(" ", ";").replace(".", ",") + ";;;;\n",
    "quoted": "\n".join(",".join(f'"{word}"' for word in line.split()) for line in CLEAN.splitlines()),
    "comma_and_space": CLEAN.replace(" ", ", "),
    "pairs": CLEAN.replace("100 100 160 110 155 140 95 130", "100,100 160,110 155,140 95,130"),
    "camel_case": CLEAN.replace("small-vehicle", "SmallVehicle"),
    "float_flags": CLEAN.replace("plane 1", "plane 1.0"),
    "code_fence": f"```\n{CLEAN}```\n",
    "crossed_otherwise": CLEAN.replace("160 110 155 140", "155 140 160 110"),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_files_as_people_save_them(tmp_path, name):
    assert read_objects(write(tmp_path, {"数据 (1)/scene.TXT": SAVED_AS[name]})) == CLEAN_OBJECTS


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("飞机", "utf-8"),
        ("飞机", "gbk"),
        ("船", "gbk"),
        ("飞机", "utf-16"),
        ("bâtiment", "cp1252"),
        ("Größe", "cp1252"),
    ],
)
def test_class_names_in_other_scripts(tmp_path, name, encoding):
    assert read_objects(write(tmp_path, {"a.txt": f"{CORNERS} {name} 0\n".encode(encoding)}))[0][1] == name


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{CORNERS} ship 0.93", "flag must be 0, 1 or 2"),
        (f"{CORNERS} 5 ship 0", "ambiguous"),
        (f"{CORNERS} 3", "ambiguous"),
        (CORNERS, "class name is missing"),
        ("1,234 10 40 10 40 20 10 20 ship 0", "could be 1234 or 1.234"),
        ("10,,10,40,10,40,20,10,20,ship", "field is empty"),
        ("#DIV/0!,10,40,10,40,20,10,20,ship,0", "not a number"),
        ("1e400 10 40 10 40 20 10 20 ship 0", "too large"),
        ("10 10 ship 0", "not a number"),
        ("nan " * 8 + "plane 0", "'nan' is not a number"),
        ("(10,10) (40,10) (40,20) (10,20) plane", "not a number"),
        ("tensor(10.5) " * 8 + "plane", "not a number"),
        ("x1=10 y1=10 x2=40 y2=10 x3=40 y3=20 x4=10 y4=20 plane", "not a number"),
        ("plane 10 10", "not a number"),
        ("ship 0", "not a number"),
    ],
)
def test_a_broken_first_line_is_not_taken_for_a_title(tmp_path, line, cause):
    with pytest.raises(UserError, match=rf"a.txt, line 1: .*{cause}"):
        read_objects(write(tmp_path, {"a.txt": f"{line}\n{SHIP}{SHIP}"}))


def test_a_known_class_may_end_in_a_number(tmp_path):
    write(tmp_path, {"a.txt": f"{CORNERS} Boeing 737\n{CORNERS} Boeing 737 1\n"})
    assert [row[1:] for row in read_objects(tmp_path, classes=["boeing-737"])] == [("boeing-737", 0), ("boeing-737", 1)]


def test_all_bad_lines_of_all_files_are_listed_at_once(tmp_path):
    write(tmp_path, {"a.txt": f"{SHIP}oops\n\n1 2 3\n", "b.txt": f"{SHIP}{CORNERS} shp 0\n", "c.txt": "dear diary"})
    with pytest.raises(UserError) as error:
        read_dataset(tmp_path, classes=DOTA_CLASSES, need_images=False)
    for expected in ("a.txt, line 2", "a.txt, line 4", "b.txt, line 2", "c.txt, line 1", "'ship'?", "res50_custom"):
        assert expected in str(error.value)


def test_a_subset_of_classes_must_be_asked_for(tmp_path):
    write(tmp_path, {"a.txt": CLEAN})
    with pytest.raises(UserError, match=r"--set data\.classes=none.*skip_other_classes"):
        read_objects(tmp_path, classes=["plane"])
    assert read_objects(tmp_path, classes=["plane"], skip_other_classes=True) == CLEAN_OBJECTS[2:]


@pytest.mark.parametrize("content", ["", "\r\n", "imagesource:GoogleEarth\ngsd:0.1\n", "\ufeff"])
def test_an_empty_file_is_a_background_scene(tmp_path, content):
    assert read_objects(write(tmp_path, {"a.txt": content})) == []


def test_a_concave_quadrilateral_is_not_taken_for_a_crossed_one(tmp_path):
    assert read_objects(write(tmp_path, {"a.txt": "0 0 10 0 3 3 0 10 ship"}))[0][0] == [0, 0, 10, 0, 3, 3, 0, 10]


@given(st.lists(st.lists(st.floats(-1e6, 1e6), min_size=9, max_size=9), min_size=1, max_size=5), st.booleans())
def test_the_fast_and_the_careful_reader_agree(rows, text_first):
    lines = [" ".join(map(repr, row)) for row in rows]
    text = "\n".join(f"my scene {line}" if text_first else f"{line} my scene" for line in lines)
    for content in (text, text.replace(" ", ";")):
        problems = Problems()
        table = read_table("a.txt", 9, problems, "", text_first, content.encode())
        assert (table.numbers.tolist(), table.texts, problems.messages) == (rows, ["my scene"] * len(rows), [])
        assert table.lines.tolist() == list(range(1, len(rows) + 1))


def test_official_corners_are_kept_exactly(real_data):
    dataset = read_dataset(real_data / "dota_val/labelTxt", classes=DOTA_CLASSES, need_images=False)
    assert (len(dataset.scenes), sum(len(scene.objects) for scene in dataset.scenes)) == (458, 28_853)
    for scene in dataset.scenes:
        rows = [line.split() for line in scene.source.read_text().splitlines()[2:]]
        assert np.array_equal(scene.objects.polygons.ravel(), [float(word) for row in rows for word in row[:8]])
        assert [DOTA_CLASSES[label] for label in scene.objects.labels] == [row[8] for row in rows]
        assert scene.objects.flags.tolist() == [int(row[9]) for row in rows]


NUMBER_TEXTS = st.one_of(
    st.floats(-1e9, 1e9).map(repr),
    st.from_regex(r"[-+]?[0-9]{0,9}\.?[0-9]{0,12}([eE][-+]?[0-9]{1,3})?", fullmatch=True),
    st.sampled_from(["nan", "inf", "0x10", "1.2.3", "1e", "--1", "1_0", "1\x0c2"]),
)


@given(st.lists(NUMBER_TEXTS, min_size=1, max_size=2), st.sampled_from([" ", "\t", "  "]))
@settings(max_examples=500)
def test_the_fast_reader_agrees_with_the_careful_one_to_the_bit(numbers, gap):
    text, results = "".join(gap.join(["1", "2", "3", number, "a", "b\n"]) for number in numbers), []
    for ending in "", "# A comment takes the careful reader.":
        problems = Problems()
        table = read_table("a.txt", 4, problems, "form", content=f"1 2 3 4 a b\n{text}{ending}".encode())
        results.append((table.numbers.tobytes(), table.texts, table.lines.tolist(), problems.messages))
    assert results[0] == results[1]
