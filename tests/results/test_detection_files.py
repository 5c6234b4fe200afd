import tempfile
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rretina import DOTA_CLASSES, UserError
from rretina._outputs import OutputDirectory
from rretina.results.names import get_scene_file_name
from rretina.results.read import read_detections
from rretina.results.store import ResultsMetadata
from rretina.results.writers import WRITERS, Results, write_chunks, write_submission
from rretina.structures import Detections

CORNERS = [[10.5, 20], [50, 20], [50, 40.25], [10.5, 40.25]]
LINE = "P1 0.75 10.5 20 50 20 50 40.25 10.5 40.25"


def one(class_names=("ship",), label=0):
    return Detections(np.array([CORNERS]), np.array([0.75]), np.array([label]), tuple(class_names))


def listed(by_scene):
    return [
        (scene, found.class_names[label], score, polygon)
        for scene, found in by_scene.items()
        for label, score, polygon in zip(found.labels, found.scores, found.polygons.tolist(), strict=True)
    ]


def write_score_files(directory, scene, detections):
    results = Results(ResultsMetadata(class_names=detections.class_names), [(scene, detections)])
    with OutputDirectory(Path(directory), "test") as output:
        for output_format in "dota", "json":
            WRITERS[output_format].write(output, results)
        write_submission(output, detections.class_names)
        write_chunks(output, get_scene_file_name(scene, ".jpg"), [])
        output.commit()
    return output.manifest.files


def read_text(folder, content):
    (folder / "Task1_ship.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_detections(folder)


awkward = st.text(' /\\.,;#"%u0123456789e-_\t\n\u6e2f\xe9', min_size=1, max_size=12) | st.text(min_size=1, max_size=12)


@settings(max_examples=150)
@given(scene=awkward, name=awkward)
@example(scene="north quay 2", name="../../oil tank")
@example(scene="zoom 0.5", name="a%2Fb")
@example(scene="zoom 0.5 of 1 2 3 4", name="a")
@example(scene="imagesource", name="\u8239")
@example(scene="a\\u0041  b", name="C:\\x")
def test_any_names_round_trip_and_stay_in_the_folder(scene, name):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "a", "out")
        names = write_score_files(folder, scene, one([name]))
        for path in folder, folder / "detections.json", folder / "submission.zip":
            assert listed(read_detections(path)) == [(unicodedata.normalize("NFC", scene), name, 0.75, CORNERS)]
        assert all(path.is_relative_to(folder) for path in Path(scratch).rglob("*") if path.is_file())
        assert len(names) == 4 and all((folder / name).is_file() for name in names)


def test_a_submission_has_every_class_at_its_root_in_the_devkit_form(tmp_path):
    write_score_files(tmp_path, "P1", one(DOTA_CLASSES, DOTA_CLASSES.index("ship")))
    with zipfile.ZipFile(tmp_path / "submission.zip") as archive:
        assert sorted(archive.namelist()) == sorted(f"Task1_{name}.txt" for name in DOTA_CLASSES)
        assert archive.read("Task1_ship.txt") == b"P1 0.75 10.500 20.000 50.000 20.000 50.000 40.250 10.500 40.250\n"
        assert archive.read("Task1_plane.txt") == b""


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff{LINE}\r\n\r\n",
        f"{LINE}\r\n".encode("utf-16"),
        LINE.replace(" ", "\t"),
        LINE.replace(" ", "   "),
        "scene,score,x1,y1,x2,y2,x3,y3,x4,y4\n" + LINE.replace(" ", ","),
        "Results of the model\n\n" + LINE.replace(" ", ";").replace(".", ","),
        "P1 0.75 10.5 20 50 20 10.5 40.25 50 40.25",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "._Task1_ship.txt").write_bytes(b"\0\5")
    (tmp_path / "Thumbs.db").write_bytes(b"\0\5")
    assert listed(read_text(tmp_path, content)) == [("P1", "ship", 0.75, CORNERS)]


def test_every_bad_line_is_listed(tmp_path):
    lines = [LINE, LINE.replace("0.75", "nan"), LINE[:-6], LINE + " 3", LINE, LINE[3:], "007" + LINE[2:-6]]
    with pytest.raises(UserError) as error:
        read_text(tmp_path, "\n".join(lines))
    assert [number for number in range(1, 8) if f"Task1_ship.txt, line {number}:" in str(error.value)] == [
        2,
        3,
        4,
        6,
        7,
    ]


@settings(max_examples=150)
@given(st.data(), st.sampled_from(["Task1_ship.txt", "detections.json", "submission.zip"]))
def test_damaged_files_give_a_result_or_a_clear_error(data, name):
    with tempfile.TemporaryDirectory() as scratch:
        write_score_files(scratch, "P1", one())
        path = Path(scratch, name)
        content = bytearray(path.read_bytes())
        start = data.draw(st.integers(0, len(content)))
        damage = data.draw(st.binary(max_size=3) | st.sampled_from([b"NaN", b"1e999", b"[]", b"null", b'"']))
        content[start : start + data.draw(st.integers(0, 6))] = damage
        path.write_bytes(content)
        try:
            assert all(np.isfinite(found.polygons).all() for found in read_detections(path).values())
        except UserError as error:
            assert name in str(error)


def test_wrong_inputs_name_the_remedy(tmp_path):
    with pytest.raises(UserError, match="Task1_<class>"):
        read_detections(tmp_path)
    (tmp_path / "new.json").write_text('{"format_version": 2}')
    with pytest.raises(UserError, match="Upgrade"):
        read_detections(tmp_path / "new.json")
    for name in "Task1_small-vehicle.txt", "Task1_SmallVehicle.TXT":
        (tmp_path / name).write_text(LINE)
    with pytest.raises(UserError, match="same class"):
        read_detections(tmp_path)


def test_the_official_example_submission(real_data):
    found = read_detections(real_data / "formats" / "example_task1.zip")
    assert set(found.class_names) == set(DOTA_CLASSES)
    assert ("P0983", "ship", 0.910091161728, [[1834, 453], [1855, 447], [1875, 493], [1855, 499]]) in listed(found)


@pytest.mark.parametrize("first", ["P2" + " nan" * 9, "P2 0.9", "quay 0.9 10 20", "P2 [0.9] " + "[10.5] " * 8])
def test_a_broken_first_line_is_no_title(tmp_path, first):
    with pytest.raises(UserError, match=r"Task1_ship.txt, line 1: expected 9 numbers"):
        read_text(tmp_path, f"{first}\n{LINE}\n")


def test_composed_and_decomposed_accents_name_one_scene(tmp_path):
    found = read_text(tmp_path, "\n".join(LINE.replace("P1", name) for name in ("cafe\u0301", "caf\xe9")))
    assert {name: len(rows) for name, rows in found.items()} == {"caf\xe9": 2}


@pytest.mark.parametrize("line", ['P2,0.5,"1,010.5",20,"1,050",20,9,40,9,40', "P2;0,5;1.010,5;20;50;20;9;40;9;40"])
def test_thousands_separators_do_not_push_numbers_into_the_scenes_name(tmp_path, line):
    with pytest.raises(UserError, match="line 2: "):
        read_text(tmp_path, f"{LINE}\n{line}\n")
