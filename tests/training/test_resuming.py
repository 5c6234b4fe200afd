import json
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from rretina.training.checkpoints import list_checkpoints

pytestmark = pytest.mark.slow

SETTINGS = {"train.epochs": 40, "train.log_every": 7, "train.validate_epochs": 0}
# Every few steps, and so mostly in the middle of a logged stretch.
FREQUENT_CHECKPOINTS = {"train.checkpoint_minutes": 0.001}


@pytest.fixture(scope="module")
def unbroken(new_run):
    run = new_run(SETTINGS)
    run.output = run.train()
    return run


def test_a_run_learns_reports_and_fills_its_folder(unbroken):
    for text in "CPU ONLY", "Geometry: ", "At this speed", "images/s", "waiting for input", " left", "mAP":
        assert text in unbroken.output
    lines = unbroken.metrics()
    assert [line["step"] for line in lines] == [*range(7, 240, 7), 240]
    assert lines[-1]["loss"] < 0.7 * lines[0]["loss"]
    checkpoints = [int(path.stem[5:]) for path in list_checkpoints(unbroken.path / "checkpoints")]
    assert checkpoints[-1] == 240 and 234 not in checkpoints  # An epoch of six steps is not worth one.
    assert json.loads((unbroken.path / "evaluation.json").read_text())["classes"]["ship"]["ap50"] > 0.2
    assert all((unbroken.path / name).exists() for name in ("config.json", "report.html", "best/model.json"))
    events = LegacyEventFileLoader(str(next((unbroken.path / "tensorboard").iterdir()))).Load()
    losses = [value.simple_value for event in events for value in event.summary.value if value.tag == "loss"]
    assert losses == pytest.approx([line["loss"] for line in lines])


def test_a_finished_run_says_so_and_stays_as_it_is(unbroken):
    def times():
        return {path: path.stat().st_mtime_ns for path in unbroken.path.rglob("[!.]*.*")}

    before = times()
    assert "already finished" in unbroken.train()
    assert times() == before


def kill_in_mid_save(run, process):
    def caught_saving():
        if not any((run.path / "checkpoints").glob(".*.partial")):
            return False
        process.send_signal(signal.SIGSTOP)
        if any((run.path / "checkpoints").glob(".*.partial")):
            return True
        process.send_signal(signal.SIGCONT)
        return False

    run.wait_until(process, caught_saving)
    process.kill()
    process.wait()


def test_kills_signals_damage_and_a_full_disk_leave_no_trace(unbroken, new_run):
    run = new_run(SETTINGS | FREQUENT_CHECKPOINTS)
    process = run.start()
    run.wait_until(process, lambda: run.step() >= 14)
    process.send_signal(signal.SIGSTOP)
    assert "Another process is training" in run.train(status=2)
    process.kill()
    process.wait()

    step, process = run.step(), run.start()
    run.wait_until(process, lambda: run.step() > step)
    kill_in_mid_save(run, process)

    for number in signal.SIGTERM, signal.SIGINT:
        step, process = run.step(), run.start()
        run.wait_until(process, lambda step=step: run.step() > step)
        process.send_signal(number)
        output = run.finish(process, 1)
        assert f"saved at step {run.step()}." in output
        assert int(list_checkpoints(run.path / "checkpoints")[-1].stem[5:]) == run.step()

    kept = list_checkpoints(run.path / "checkpoints")
    assert len(kept) == 3
    room = kept[-1].stat().st_size - 100  # A file size limit stands in for the disk, which only root could shrink.
    output = run.train(status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert "Free some space" in output
    assert sorted((run.path / "checkpoints").iterdir()) == kept

    content = bytearray(kept[-1].read_bytes())
    content[-50] ^= 1
    kept[-1].write_bytes(content)
    assert f"is damaged. Falling back to {kept[-2].name}" in run.train()

    np.testing.assert_equal(run.variables(), unbroken.variables())
    for name in "metrics.jsonl", "model/weights.safetensors", "evaluation.json":
        assert (run.path / name).read_bytes() == (unbroken.path / name).read_bytes()


def test_max_minutes_counts_across_resumes_and_checkpoints_follow_the_clock(new_run):
    run = new_run({"train.epochs": 1e6, "train.checkpoint_minutes": 1e-9, "train.keep_checkpoints": 9})
    run.train("--max-minutes", 1e-5)
    assert run.step() == 1
    run.train("--max-minutes", 60, "--steps", 3)
    assert len(list_checkpoints(run.path / "checkpoints")) == 3
    assert "train.max_minutes was 60.0, now 1.0" in run.train("--max-minutes", 1, status=2)


def test_changed_labels_cannot_resume_but_can_fine_tune(unbroken, new_run, tiny_config, tmp_path):
    data = shutil.copytree(tiny_config.data.root, tmp_path / "data")
    label = data / "train" / "labelTxt" / "train1.txt"
    label.write_text(label.read_text().replace("ship", "barge", 1))
    words = "--data", data
    (data / "train" / "labelTxt" / "train3.txt").write_text("")

    tuned = new_run({"data.classes": None})
    tuned.train(*words, "--init", unbroken.path, "--steps", 1)
    assert json.loads((tuned.path / "model" / "model.json").read_text())["classes"] == ["barge", "ship"]
    name = "weights/head.boxes.output.weight"
    assert np.abs(tuned.variables()[name] - unbroken.variables()[name.replace("weights/", "ema/")]).max() < 0.005

    label.write_text(label.read_text().replace("barge", "ship"))
    assert "training data" in unbroken.train(*words, status=2)


def test_losing_every_tile_stops_the_run(new_run, tmp_path):
    run = new_run({"train.epochs": 10_000})
    process = run.start("--cache", tmp_path / "cache")
    run.wait_until(process, lambda: run.step() > 2)
    (tmp_path / "cache").rename(tmp_path / "gone")
    assert "10 steps in a row had no tile that could be read" in run.finish(process, 1)
    assert run.metrics()[-1]["skipped"] == 10


def test_tensorboard_starts():
    subprocess.run([sys.executable, "-m", "tensorboard.main", "--version"], check=True, capture_output=True)


def test_a_run_records_the_precision_that_auto_chose_and_keeps_it(new_run):
    run = new_run({"train.precision": "auto"})
    assert " in float32; " in run.train("--steps", 1, "--gpus", "none")
    stored = json.loads((run.path / "config.json").read_text())
    assert stored["train"]["precision"] == "float32"
    stored["train"]["precision"] = "bfloat16"  # As a newer GPU would have chosen.
    (run.path / "config.json").write_text(json.dumps(stored))
    output = run.train("--steps", 2, "--gpus", "none")
    assert " in bfloat16; " in output and "warning" not in output
