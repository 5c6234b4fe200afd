"""Users' box losses, backbones, callbacks and plugins, and the examples of docs/extending.md."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import rretina
from rretina import UserError
from rretina.model import registry
from rretina.model.registry import register_backbone, register_box_loss
from rretina.model.store import load_model, read_config, read_model
from rretina.training.callbacks import Callback
from rretina.training.checkpoints import read_latest_checkpoint
from rretina.training.run_directory import RunDirectory
from rretina.training.settings import resolve_settings
from tests.inference.onnx_helpers import RELEASED, SCENES

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


@pytest.fixture(autouse=True)
def _restore_registries():
    registry.get_backbone("resnet18"), registry.get_backbone("mobilenetv2")  # A module registers only once.
    with pytest.MonkeyPatch.context() as patch:
        for name in "_BACKBONES", "_BOX_LOSSES":
            patch.setattr(registry, name, dict(getattr(registry, name)))
        yield


class Recorder(Callback):
    def __init__(self, stop_step=None, reads_weights=False):
        self.events, self.metrics, self.stop_step, self.reads_weights = [], [], stop_step, reads_weights

    def needs_weights(self, step):
        return self.reads_weights

    def on_train_begin(self, step):
        self.events.append(("begin", step))

    def on_step_end(self, step, metrics):
        self.metrics.append({"step": step} | metrics)
        if self.reads_weights:
            self.weights = self.get_weights()
        if step == self.stop_step:
            self.stop_training()

    def on_validation_end(self, step, metrics):
        self.events.append(("validation", step, *metrics))

    def on_train_end(self, step):
        self.events.append(("end", step))


@pytest.mark.slow
def test_documentation_examples_train_predict_export_and_stop(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    names = {"DATA": RELEASED / "scenes", "__name__": "examples"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), names)
    assert names["stopped_run"].metrics[-1]["step"] < 10 and names["stopped_run"].evaluation
    assert "backbone.conv16.weight" in read_model("runs/plain")[1]
    expected = rretina.Detector.load("runs/plain").predict(SCENES[0], score=0.005).scores[:5]

    del registry._BACKBONES["plain"], registry._BOX_LOSSES["l1"]
    actual = rretina.Detector.load("plain.onnx").predict(SCENES[0], score=0.005).scores[:5]
    assert len(expected) == 5 and actual == pytest.approx(expected, abs=1e-5)
    assert load_model("runs/l1")[1].loss.box == "l1"
    with pytest.raises(UserError, match=r"^model.backbone='plain' is not registered.*@rretina.register_backbone"):
        load_model("runs/plain")


def test_train_calls_callbacks_at_every_step_and_stops_exactly(tiny_config, tmp_path):
    recorder = Recorder(stop_step=3, reads_weights=True)
    run = rretina.train(tiny_config, out=tmp_path, callbacks=[recorder])
    assert recorder.metrics == run.metrics and len(run.metrics) == 3
    assert recorder.events == [("begin", 0), ("validation", 3, "map50"), ("end", 3)]
    np.testing.assert_equal(recorder.weights, read_model(tmp_path)[1])

    recorder = Recorder(stop_step=6)
    run = rretina.train(tiny_config, out=tmp_path, callbacks=[recorder])
    assert recorder.events[0] == ("begin", 3) and recorder.metrics == run.metrics[3:]
    assert [line["step"] for line in run.metrics] == [1, 2, 3, 4, 5, 6, 7]


def test_train_saves_before_raising_callback_error(tiny_config, tmp_path):
    class UndeclaredReader(Callback):
        def on_step_end(self, step, metrics):
            self.get_weights()

    with pytest.raises(UserError, match="Override needs_weights to return True for step 2"):
        rretina.train(tiny_config, out=tmp_path, callbacks=[UndeclaredReader()])
    assert read_latest_checkpoint(tmp_path / "checkpoints").state.step == 3


def test_train_uses_registered_box_loss(tiny_config, tmp_path):
    register_box_loss("constant")(lambda predicted_boxes, target_boxes: predicted_boxes[:, 0] * 0 + 3)
    settings = {"loss.box": "constant", "loss.shape_weight": 0, "loss.angle_weight": 0, "loss.box_weight": 2}
    assert rretina.train(tiny_config, out=tmp_path, steps=1, settings=settings).metrics[0]["box_loss"] == pytest.approx(
        6
    )


class PoolingBackbone:
    padding = "SAME"

    def __init__(self, parameters, config, input_channels):
        self.channels, self.scale = {8: input_channels}, parameters.add_constant("scale", input_channels, 1.0)

    def __call__(self, x, training):
        return {8: tf.nn.avg_pool2d(x, 9, 8, self.padding) * self.scale}


class CroppingBackbone(PoolingBackbone):
    padding = "VALID"


class UntrackedBackbone(PoolingBackbone):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.scale = tf.Variable(1.0, name="untracked")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss.box": "kdl"}, "loss.box='kdl' is not registered.*smooth_l1.*register_box_loss"),
        ({"loss.box": "scalar"}, r"must return a tensor \[P\].* the shape \(\)"),
        ({"model.backbone": "resnet19"}, "Did you mean 'resnet18'"),
        ({"model.backbone": "cropping"}, r"returns the shapes .*\[1, 7, 7, 3\].* implies .*\[1, 8, 8, 3\]"),
        ({"model.backbone": "untracked"}, "variable untracked:0, which would be neither trained nor saved"),
    ],
)
def test_train_rejects_invalid_part_before_writing(settings, message, tiny_config, tmp_path):
    register_box_loss("scalar")(lambda predicted_boxes, target_boxes: tf.reduce_sum(predicted_boxes))
    register_backbone("cropping")(CroppingBackbone)
    register_backbone("untracked")(UntrackedBackbone)
    with pytest.raises(UserError, match=message):
        rretina.train(tiny_config, out=tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


def test_registration_rejects_built_in_name_missing_name_and_callback_class():
    with pytest.raises(UserError, match="'resnet50' is built in"):
        register_backbone("resnet50")(PoolingBackbone)
    with pytest.raises(UserError, match="takes a name"):
        register_box_loss(max)
    with pytest.raises(UserError, match=r"list of rretina\.Callback instances"):
        rretina.train("demo", callbacks=[Recorder])


def test_resolve_settings_unfreezes_backbone_without_default_weights(tmp_path):
    register_backbone("pooling")(PoolingBackbone)
    config = rretina.load_config("res50_dota").updated({"model.backbone": "pooling"})
    model = config.updated(resolve_settings(config, RunDirectory(tmp_path))).model
    assert (model.weights, model.frozen_stages, model.backbone_norm) == (None, 0, "group")


@pytest.mark.slow
def test_train_command_imports_plugins_and_skips_broken_one(new_run, tmp_path):
    metadata = tmp_path / "parts-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: parts\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[rretina.plugins]\nbroken = absent_module\nparts = parts\n")
    source = "import rretina\nrretina.register_box_loss('x')(lambda a, b: abs(a - b)[:, 0])\n"
    (tmp_path / "parts.py").write_text(source)
    run = new_run({"loss.box": "x"})
    output = run.train("--steps", 1, env={"PYTHONPATH": f"{tmp_path}:{PAGE.parents[1]}"})
    assert "Cannot import the plugin absent_module" in output and read_config(run.path).loss.box == "x"
