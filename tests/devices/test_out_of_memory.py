"""The errors of a full GPU, injected into real training and prediction on the CPU."""

import numpy as np
import pytest
import tensorflow as tf

import rretina
from rretina._errors import RunStopped
from rretina.training.step import TrainStep
from tests.predicting import RUN, SCENE, SCENES

# The messages are those in TensorFlow 2.22's library.
OUT_OF_MEMORY_ERRORS = [
    tf.errors.ResourceExhaustedError(None, None, "Out of memory while trying to allocate 9 bytes."),
    tf.errors.InternalError(None, None, "Failed copying input tensor: Dst tensor is not initialized."),
    tf.errors.NotFoundError(None, None, "Graph execution error:\n\nNo algorithm worked!  Error messages:"),
    tf.errors.NotFoundError(None, None, "All configs failed during profiling or were excluded from selection."),
]
OTHER_ERROR = tf.errors.InternalError(None, None, "CUDA_ERROR_ILLEGAL_ADDRESS")


def train_with_failure(monkeypatch, output_directory, error, largest_micro_batch):
    run_step = TrainStep.__call__

    def fail_or_run(self, batch, *arguments):
        if batch.image.shape[1] > largest_micro_batch:
            raise error
        return run_step(self, batch, *arguments)

    monkeypatch.setattr(TrainStep, "__call__", fail_or_run)
    settings = {"train.batch_size": 2, "model.stages": 3, "model.max_level": 3, "model.backbone_width": 0.125}
    return rretina.train("demo", SCENES, output_directory, steps=1, settings=settings)


def predict_with_failure(error):
    detector = rretina.Detector.load(RUN, settings={"predict.batch_size": 4})
    graph = detector.runtime._any_shape

    def fail_or_run(tiles, *arguments):
        if len(tiles) > 1:
            raise error
        return graph(tiles, *arguments)

    expected = detector.predict(SCENE).candidates
    detector.runtime._any_shape = fail_or_run
    return detector.predict(SCENE).candidates, expected


@pytest.mark.parametrize("error", OUT_OF_MEMORY_ERRORS)
def test_predict_halves_batch_after_out_of_memory_error(error):
    actual, expected = predict_with_failure(error)
    assert len(expected) > 3
    np.testing.assert_allclose(actual.polygons, expected.polygons, atol=1e-3)


def test_predict_propagates_other_error():
    with pytest.raises(tf.errors.InternalError, match="ILLEGAL_ADDRESS"):
        predict_with_failure(OTHER_ERROR)


def test_train_halves_micro_batch_after_out_of_memory_error(monkeypatch, tmp_path, caplog):
    run = train_with_failure(monkeypatch, tmp_path, OUT_OF_MEMORY_ERRORS[1], largest_micro_batch=1)
    assert run.metrics[-1]["step"] == 1 and "--accumulate 2" in caplog.text


def test_train_quotes_tensorflow_when_one_tile_fails(monkeypatch, tmp_path):
    with pytest.raises(RunStopped, match=r"one tile at a time.*NotFoundError: .*No algorithm worked"):
        train_with_failure(monkeypatch, tmp_path, OUT_OF_MEMORY_ERRORS[2], largest_micro_batch=0)


def test_train_propagates_other_error(monkeypatch, tmp_path):
    with pytest.raises(tf.errors.InternalError, match="ILLEGAL_ADDRESS"):
        train_with_failure(monkeypatch, tmp_path, OTHER_ERROR, largest_micro_batch=0)
