import json

import numpy as np
import pytest

from rretina import Detections, UserError
from rretina._outputs import LEGACY_JOURNAL_NAME
from rretina.results.read import read_detections
from tests.predicting import files, write_task1

SHIP = Detections(np.array([[[10.0, 20], [50, 20], [50, 40], [10, 40]]]), np.array([0.75]), np.array([0]), ("ship",))


def test_merged_results_replace_other_scenes_only_with_overwrite(tmp_path):
    write_task1(tmp_path, {"old": SHIP}, ["ship", "plane"])
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match=r"1 other scene: old.*--overwrite"):
        write_task1(tmp_path, {"new": SHIP}, ["ship"])
    write_task1(tmp_path, {"new": SHIP}, ["ship"], overwrite=True)
    assert list(read_detections(tmp_path)) == ["new"] and set(files(tmp_path)) == {"Task1_ship.txt", "notes.txt"}


@pytest.mark.parametrize("name", ["Task1_ship.txt", "Task1_plane.txt", "detections.json"])
def test_results_of_another_tool_are_neither_replaced_nor_mixed(tmp_path, name):
    (tmp_path / name).write_text("theirs")
    with pytest.raises(UserError, match="not an earlier output"):
        write_task1(tmp_path, {"P1": SHIP}, ["ship"])
    assert files(tmp_path) == {name: b"theirs"}
    write_task1(tmp_path, {"P1": SHIP}, ["ship"], overwrite=True)
    assert set(files(tmp_path)) == {"Task1_ship.txt"}


def test_manifest_cannot_remove_files_outside_its_directory(tmp_path):
    (tmp_path / "keep.txt").touch()
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / LEGACY_JOURNAL_NAME).write_text(json.dumps({"file": "../keep.txt"}) + '\n{"file": "half')
    write_task1(tmp_path / "out", {}, ["ship"], overwrite=True)
    assert (tmp_path / "keep.txt").exists()
