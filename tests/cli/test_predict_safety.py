"""A job is never lost: not to a kill, a second run, a full disk or a rerun."""

import json
import os
import re
import shutil
import signal
import time

import numpy as np
import pytest

from rretina._outputs import open_database
from rretina.cli import main
from rretina.images.io import write_image
from rretina.results.read import read_detections
from tests.predicting import (
    OTHER_SCENE,
    RELEASED,
    RUN,
    SCENE,
    SCENES,
    copy_scenes,
    count_saved_rows,
    files,
    model_with,
    predict,
    start,
    wait_for_rows,
    write_raster,
)
from tests.samples import read_image

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="uses signals and resource limits")]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return copy_scenes(tmp_path_factory.mktemp("scenes"), [f"{number:02}.jpg" for number in range(120)])


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    """The files of a run that nothing stops, by format."""
    out, by_format = tmp_path_factory.mktemp("unbroken"), {}
    for format in "dota", "json", "csv":
        predict(scenes, "--out", out, "--format", format, "--score", 0.05)
        by_format[format] = files(out)
    return by_format


@pytest.mark.parametrize(
    ("format", "stop"), [("dota", signal.SIGKILL), ("json", signal.SIGTERM), ("csv", signal.SIGINT)]
)
def test_a_stopped_run_resumes_scene_by_scene(format, stop, scenes, unbroken, tmp_path, capsys):
    words = scenes, "--out", tmp_path, "--format", format, "--score", 0.05
    process = start(*words)
    wait_for_rows(process, tmp_path, "candidates", 3)
    while not (tmp_path / "counts.csv").exists():
        assert process.poll() is None
        time.sleep(0.002)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[0]
    assert main(["evaluate", str(tmp_path), str(SCENES)]) == 2 and "has not finished" in capsys.readouterr().err
    predict(SCENE, *words[1:], "--append", status=2)
    finished = count_saved_rows(tmp_path, "candidates")
    predict(*words)
    assert 3 <= finished <= int(re.search(r"Resuming: (\d+) of 120", capsys.readouterr().out)[1]) < 120
    assert files(tmp_path) == unbroken[format]


def test_killed_run_leaves_the_earlier_results_whole(scenes, tmp_path, caplog):
    predict(scenes / "00.jpg", "--out", tmp_path)
    before = files(tmp_path)
    process = start(scenes, "--out", tmp_path, "--score", 0.2)
    wait_for_rows(process, tmp_path, "candidates", 5)
    process.kill()
    process.communicate()
    assert files(tmp_path) == before and read_detections(tmp_path).finished and "a later run" in caplog.text


def test_a_killed_run_resumes_inside_one_scene_with_the_same_numbers(tmp_path, capsys):
    """In TensorFlow, whose batches of four end in the middle of a tile's three flips."""
    write_image(tmp_path / "large.png", np.tile(read_image(SCENE), (4, 4, 1)))
    words = tmp_path / "large.png", "--format", "json", "--flip", "--out"
    process = start(*words, tmp_path / "out", model=RUN)
    wait_for_rows(process, tmp_path / "out", "tiles", 16)
    process.kill()
    process.communicate()
    predict(*words, tmp_path / "out", model=RUN)
    assert int(re.search(r"Resuming large after (\d+) tiles", capsys.readouterr().out)[1]) >= 16
    predict(*words, tmp_path / "unbroken", model=RUN)
    assert files(tmp_path / "out") == files(tmp_path / "unbroken")
    assert len(read_detections(tmp_path / "out")["large"]) > 100


def test_older_progress_never_mixes_with_other_images_settings_or_weights(tmp_path, capsys):
    images, model = tmp_path / "images", model_with(tmp_path / "model")
    images.mkdir()
    for name in "a.bmp", "b.bmp":
        write_image(images / name, read_image(SCENE))

    def resumed(*flags):
        """How many scenes a rerun reuses. Its results must be those of a run into a new folder."""
        fresh = tmp_path / f"fresh{len(os.listdir(tmp_path))}"
        for out in fresh, tmp_path / "out":
            predict(images, "--out", out, *flags, model=model)
        assert files(tmp_path / "out") == files(fresh)
        return int(done[1]) if (done := re.search(r"Resuming: (\d)", capsys.readouterr().out)) else 0

    assert resumed() == 0
    before = (images / "b.bmp").stat()
    write_image(tmp_path / "other.bmp", read_image(OTHER_SCENE))
    (images / "b.bmp").write_bytes((tmp_path / "other.bmp").read_bytes())
    os.utime(images / "b.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (images / "b.bmp").stat().st_size == before.st_size and resumed() == 1

    from rretina.model.store import read_model, save_model

    config, weights = read_model(model)
    save_model(model, config, {name: value * np.float32(0.98) for name, value in weights.items()})
    assert resumed() == 0


@pytest.mark.parametrize(
    "flags", [["--flip"], ["--scales", 0.8], ["--score", 0.2], ["--set", "predict.nms_iou=0.5"], ["--gsd", 2]]
)
def test_other_settings_start_again(flags, tmp_path, capsys):
    for out, more in ("out", []), ("out", flags), ("fresh", flags):
        predict(SCENE, "--out", tmp_path / out, "--set", "data.gsd=1", *more)
    assert files(tmp_path / "out") == files(tmp_path / "fresh") and "Resuming" not in capsys.readouterr().out


def test_a_second_run_into_the_folder_is_refused(scenes, unbroken, tmp_path, capsys):
    process = start(scenes, "--out", tmp_path, "--score", 0.05)
    wait_for_rows(process, tmp_path, "candidates", 1)
    with open_database(tmp_path) as database:  # So that the process is not stopped inside a transaction.
        database.execute("BEGIN EXCLUSIVE")
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
    try:
        predict(SCENE, "--out", tmp_path, status=2)
        assert main(["merge", str(RELEASED / "tile_results"), str(tmp_path)]) == 2
    finally:
        process.send_signal(signal.SIGCONT)
    assert capsys.readouterr().err.count("Another run is writing") == 2
    assert process.wait() == 0 and files(tmp_path) == unbroken["dota"]


def run_on_full_disk(words, max_bytes):
    import resource

    process = start(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes)))
    output = process.communicate()[0]
    assert process.returncode == 1 and f"Cannot write {words[2]}{os.sep}" in output and "Traceback" not in output


def test_full_disk_keeps_finished_scenes_and_the_run_resumes(scenes, unbroken, tmp_path):
    words = scenes, "--out", tmp_path, "--score", 0.05
    run_on_full_disk(words, 400_000)
    assert 0 < count_saved_rows(tmp_path, "candidates") < 120
    predict(*words)
    assert files(tmp_path) == unbroken["dota"]


@pytest.mark.parametrize("missing_bytes", [1, 20_000, 50_000])
def test_full_disk_keeps_the_earlier_geopackage(tmp_path, missing_bytes):
    words = write_raster(tmp_path / "a.tif"), "--out", tmp_path / "out", "--format", "gpkg"
    predict(*words)
    before = files(tmp_path / "out")
    run_on_full_disk(words, len(before["detections.gpkg"]) - missing_bytes)
    assert files(tmp_path / "out") == before


def test_a_corrected_geojson_outlives_every_run(tmp_path, capsys):
    a, b, out = write_raster(tmp_path / "a.tif"), write_raster(tmp_path / "b.tif"), tmp_path / "out"
    flags = "--out", out, "--format", "geojson"
    predict(a, *flags)
    corrected = (out / "a.geojson").read_text().replace("ship", "boat")
    (out / "a.geojson").write_text(corrected)

    predict(a, b, *flags)
    assert "edited file" in capsys.readouterr().err and set(files(out)) == {"a.geojson", "b.geojson", "counts.csv"}
    before = files(out)
    predict(a, b, *flags, "--score", 0.3, status=2)
    assert str(out / "a.geojson") in capsys.readouterr().err and files(out) == before
    predict(a, b, "--out", out, "--format", "json", status=2)
    assert main(["merge", str(RELEASED / "tile_results"), str(out)]) == 2
    assert (out / "a.geojson").read_text() == corrected


@pytest.mark.parametrize(
    ("format", "name"), [("dota", "Task1_ship.txt"), ("json", "detections.json"), ("csv", "counts.csv")]
)
def test_an_edited_file_of_all_scenes_stops_the_run_before_it_changes_anything(format, name, tmp_path, capsys):
    words = SCENE, OTHER_SCENE, "--out", tmp_path, "--format", format
    predict(*words)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content.replace(b"s5", b"s6"))
    edited = files(tmp_path)
    predict(*words, status=2)
    assert name in capsys.readouterr().err and files(tmp_path) == edited
    (tmp_path / name).unlink()
    predict(*words)
    assert (tmp_path / name).read_bytes() == content


def test_results_without_digests_are_replaced_only_with_overwrite(tmp_path):
    out = shutil.copytree(RELEASED / "results", tmp_path / "out")
    predict(SCENE, OTHER_SCENE, "--out", out, "--format", "json", status=2)
    assert files(out) == files(RELEASED / "results")
    predict(SCENE, "--out", out, "--format", "json", "--overwrite")
    assert len(json.loads((out / "detections.json").read_text())["scenes"]) == 1
