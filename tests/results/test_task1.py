import tracemalloc
import zipfile

import pytest

from rretina import UserError
from rretina.results.read import read_detections

LINE = b"P1 0.75 10.5 20 50 20 50 40.25 10.5 40.25\n"


def packed(folder, *parts):
    with (
        zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("Task1_ship.txt", "w") as file,
    ):
        for part in parts:
            file.write(part)
    return folder / "a.zip"


JUNK = [b"a", b"\0", b"\n", b"junk\n", b"1 2 3\n", b"7", b"1 ", b"1 " * 49 + b"1\n", b"# note\n"]


@pytest.mark.parametrize("junk", [*JUNK, pytest.param(LINE + b"x\n" * 479, id="sprinkled")], ids=lambda junk: junk[:8])
@pytest.mark.parametrize("start", [b"", LINE * 200], ids=["alone", "after detections"])
def test_a_zip_of_junk_is_refused_in_one_line_without_being_unpacked(tmp_path, start, junk):
    path = packed(tmp_path, start, junk * (20_000_000 // len(junk)))
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=r"^\S+a.zip/Task1_ship.txt unpacks to 20.0 MB that are not lines.*$"):
            read_detections(path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\n\n"])
def test_a_submission_that_packs_unusually_well_still_reads(tmp_path, end):
    assert len(read_detections(packed(tmp_path, (LINE.strip() + end) * 30_000))["P1"]) == 30_000


def test_a_score_after_the_corners_is_not_taken_for_a_coordinate(tmp_path):
    (tmp_path / "Task1_ship.txt").write_text("P1 10.5 20 50 20 50 40 10.5 40 0.75\nP1 0 20 50 20 50 40 0 40 0.5\n")
    with pytest.raises(UserError, match=r"Task1_ship.txt: the score seems to come last"):
        read_detections(tmp_path)


def test_scores_in_percent_still_read(tmp_path):
    (tmp_path / "Task1_ship.txt").write_bytes(LINE.replace(b"0.75", b"75") + b"P1 60 9 9 9 0 0 0 0 0.5\n")
    assert read_detections(tmp_path)["P1"].scores.tolist() == [75, 60]
