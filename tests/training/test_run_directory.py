import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import rretina
from rretina import Config, UserError, load_config
from rretina.config import get_provenance
from rretina.training.checkpoints import Checkpoint, list_checkpoints, read_latest_checkpoint, save_checkpoint
from rretina.training.run_directory import RunDirectory
from rretina.training.state import TrainingState

CONFIG = Config(data={"classes": "ship"})


@pytest.fixture
def run(tmp_path):
    directory = RunDirectory(tmp_path)
    directory.begin(CONFIG, get_provenance(CONFIG), "data", 0)
    for step in 1, 2:
        save_checkpoint(directory.checkpoints, Checkpoint(TrainingState(step), {"weights": np.ones(9)}), keep=3)
    return directory


@pytest.mark.parametrize(
    ("key", "value"),
    [("train.seed", 1), ("train.batch_size", 16), ("train.epochs", 3), ("loss.box", "iou"), ("data.classes", "car")],
)
def test_a_changed_setting_is_refused_by_name(run, key, value):
    with pytest.raises(UserError, match=f"{key} was "):
        run.check(CONFIG.updated({key: value}), "data")


def test_accumulation_logging_length_and_place_may_change_but_not_the_data(run):
    config = CONFIG.updated({"train.accumulate": 2, "train.log_every": 1, "train.epochs": 99, "data.root": "moved"})
    run.check(config, "data")
    with pytest.raises(UserError, match=r"resume \S+: the training data in moved is not the same"):
        run.check(config, "other data")


def test_other_files_and_a_model_without_checkpoints_are_never_overwritten(run, tmp_path):
    run.model.mkdir()
    (run.model / "config.json").write_text("{}")
    with pytest.raises(UserError, match=r"not a run directory, but holds config\.json"):
        RunDirectory(run.model).check(CONFIG, None)
    for path in list_checkpoints(run.checkpoints):
        path.unlink()
    with pytest.raises(UserError, match="--init"):
        run.check(CONFIG, None)


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_cut_checkpoint_gives_way_to_the_one_before(run, kept):
    older, newer = list_checkpoints(run.checkpoints)
    newer.write_bytes(newer.read_bytes()[:kept])
    assert read_latest_checkpoint(run.checkpoints).state.step == 1
    older.write_bytes(older.read_bytes()[:kept])
    with pytest.raises(UserError, match="Every checkpoint"):
        read_latest_checkpoint(run.checkpoints)


def test_a_newer_checkpoint_is_refused_and_kept(run):
    path = list_checkpoints(run.checkpoints)[-1]
    safetensors.numpy.save_file({}, path, {"format_version": "2"})
    with pytest.raises(UserError, match="needs a newer rretina"):
        read_latest_checkpoint(run.checkpoints)
    assert path.exists()


@pytest.mark.parametrize("name", ["best/model.json", "evaluation.json"])
def test_results_without_checkpoints_are_never_trained_over(run, name):
    for path in list_checkpoints(run.checkpoints):
        path.unlink()
    run.check(CONFIG, None)
    (run.path / name).parent.mkdir(exist_ok=True)
    (run.path / name).write_text("{}")
    with pytest.raises(UserError, match="results but no checkpoints"):
        run.check(CONFIG, None)


@pytest.fixture
def recipes(tmp_path, monkeypatch):
    """Built-in recipes that a test may retune, as a later release would."""
    directory = shutil.copytree(Path(__file__).parents[2] / "cfgs", tmp_path / "cfgs")
    monkeypatch.setattr(
        "rretina.config._built_in_configs", lambda: {path.stem: path for path in directory.glob("*.py")}
    )

    def retune(old, new):
        text = (directory / "demo.py").read_text()
        assert old in text
        (directory / "demo.py").write_text(text.replace(old, new))

    return retune


def resume(run, config):
    """The settings that the run keeps."""
    kept = run.get_retained_settings(config)
    run.check(config.updated(kept), "data")
    run.begin(config.updated(kept), get_provenance(config), "data", 0)
    return kept


@pytest.mark.parametrize("first_release", [False, True])
def test_a_retuned_recipe_resumes_as_stored_and_the_users_changes_are_refused(run, recipes, first_release):
    def command(**changes):
        return load_config("demo").updated({f"train.{key}": value for key, value in changes.items()})

    run.begin(command(seed=3), get_provenance(command(seed=3)), "data", 0)
    if first_release:
        (run.path / "run.json").write_text('{"format_version": 1, "data_fingerprint": "data"}')
    recipes('"learning_rate": 3e-3,', '"learning_rate": 1e-3, "clip_norm": 5,')
    recipes('"epochs": 4', '"epochs": 6')
    refused = {
        "train.seed was 3, now 0": command(),
        "train.seed was 3, now 4": command(seed=4),
        "train.learning_rate was 0.003, now 0.001": command(seed=3, learning_rate=1e-3),
        "model.weights was None": load_config("res18_dota_cpu").updated({"train.seed": 3}),
    }
    for _ in "before the first resumption", "after it":
        for message, config in refused.items():
            with pytest.raises(UserError, match=message):
                resume(run, config)
        assert resume(run, command(seed=3)) == {"train.epochs": 4, "train.learning_rate": 3e-3, "train.clip_norm": 35}


def test_a_file_on_top_of_a_recipe_answers_for_its_own_keys_alone(run, recipes, tmp_path):
    def mine(changes):
        (tmp_path / "mine.py").write_text(f"import rretina\nconfig = rretina.load_config('demo').updated({changes})")
        return load_config(tmp_path / "mine.py")

    run.begin(mine({"loss.box": "iou"}), get_provenance(mine({"loss.box": "iou"})), "data", 0)
    recipes('"colour": 0.1', '"colour": 0.3')
    assert resume(run, mine({"loss.box": "iou"})) == {"augment.colour": 0.1}
    with pytest.raises(UserError, match=r"loss\.box was 'iou', now 'kld'\."):
        resume(run, mine({}))


def test_a_setting_that_the_stored_run_lacks_stays_at_its_default(run, recipes):
    run.begin(load_config("demo"), get_provenance(load_config("demo")), "data", 0)
    stored = json.loads((run.path / "config.json").read_text())
    del stored["model"]["pad_value"]
    (run.path / "config.json").write_text(json.dumps(stored))
    recipes('"head_depth": 2,', '"head_depth": 2, "pad_value": (0, 0, 0),')
    assert resume(run, load_config("demo")) == {"model.pad_value": None}


def test_a_released_run_whose_data_now_reads_otherwise_is_told_so_and_may_go_on(run, caplog):
    with pytest.raises(UserError, match=r"split\)\. To go on from its checkpoint .* --allow-changed-data"):
        run.check(CONFIG, "other data")
    (run.path / "run.json").write_text('{"format_version": 1, "data_fingerprint": "data"}')
    with pytest.raises(UserError, match=r"reading of labels and splits was corrected.*--allow-changed-data"):
        run.check(CONFIG, "other data")
    run.check(CONFIG.updated({"data.label_format": "dota"}), "other data", allow_changed_data=True)
    assert "goes on from its checkpoint" in caplog.text
    with pytest.raises(UserError, match=r"data.classes was.*corrected.*--init") as error:
        run.check(CONFIG.updated({"data.classes": "text"}), "other data")
    assert "--allow-changed-data" not in str(error.value)


@pytest.mark.slow
def test_train_overwrite_replaces_only_a_run_that_cannot_resume(tiny_config, tmp_path):
    def train(steps, settings, **options):
        return [
            row["step"]
            for row in rretina.train(tiny_config, out=tmp_path, steps=steps, settings=settings, **options).metrics
        ]

    changed = {"train.learning_rate": 1e-3}
    train(2, {})
    (tmp_path / "notes.txt").write_text("kept")
    with pytest.raises(UserError, match=r"learning_rate was.*--overwrite"):
        train(1, changed)
    with pytest.raises(UserError, match="missing"):
        train(1, changed | {"data.root": tmp_path / "missing"}, overwrite=True)
    with pytest.raises(UserError, match="which this run reads"):
        train(1, changed | {"train.init": tmp_path}, overwrite=True)
    assert train(1, {}, overwrite=True) == [1, 2]
    assert train(1, changed, overwrite=True) == [1]
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-000000001.safetensors"]
    assert (tmp_path / "notes.txt").read_text() == "kept"
