import json
import shutil

import pytest

import rretina
from rretina import Config, UserError, load_config
from rretina.model.store import read_config
from rretina.training.run_directory import RunDirectory
from rretina.training.settings import resolve_settings


@pytest.fixture
def timm_folder(small_backbone, tmp_path):
    shutil.copy(small_backbone, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}))
    return tmp_path


def resolved(folder, changes=None):
    config = Config().updated({"model.weights": folder / "model.safetensors"} | (changes or {}))
    return resolve_settings(config, RunDirectory(folder / "run"))


def test_the_input_statistics_follow_timms_config_unless_they_are_set(timm_folder):
    assert resolved(timm_folder) == {"model.mean": (127.5,) * 3, "model.std": (127.5,) * 3}
    assert resolved(timm_folder, {"model.mean": (1, 2, 3)}) == {"model.std": (127.5,) * 3}
    (timm_folder / "config.json").write_text("{}")
    assert resolved(timm_folder) == {}
    (timm_folder / "config.json").write_text('{"pretrained_cfg": {"mean": "grey"}}')
    with pytest.raises(UserError, match="does not state the mean and std"):
        resolved(timm_folder)
    (timm_folder / "config.json").unlink()
    assert resolved(timm_folder) == {}


def test_a_run_stores_them_and_resumes_without_the_weights(timm_folder, tiny_config):
    sections = tiny_config.model_dump(exclude_unset=True)
    config = Config(**sections).updated({"model.weights": timm_folder / "model.safetensors"})
    rretina.train(config, out=timm_folder / "run", steps=1)
    for name in "model.safetensors", "config.json":
        (timm_folder / name).unlink()
    run = rretina.train(config, out=timm_folder / "run", steps=2)
    assert run.metrics[-1]["step"] == 2 and read_config(run.path).input.pad_value == (128,) * 3


def test_more_bands_thaw_the_stem_unless_the_user_froze_it(timm_folder, caplog):
    assert resolved(timm_folder, {"data.bands": "1,2,3,4"})["model.frozen_stages"] == 0
    assert "model.frozen_stages" not in resolved(timm_folder, {"data.bands": "1,2,3,4", "model.frozen_stages": 1})
    assert "cannot adapt to 4 bands" in caplog.text
    assert "model.frozen_stages" not in resolved(timm_folder, {"data.bands": "4,3,2"})


def test_statistics_are_one_for_each_band_or_three_that_take_turns():
    config = load_config("res50_dota").updated({"data.bands": "1,2,3,4,5", "model.std": "1,2,3,4,5"})
    assert (config.input.pad_value, config.input.std) == ((124, 116, 104, 124, 116), (1, 2, 3, 4, 5))
    with pytest.raises(UserError, match=r"model\.std has 5 values, and data\.bands gives 4 channels"):
        config.updated({"data.bands": "1,2,3,4"})
