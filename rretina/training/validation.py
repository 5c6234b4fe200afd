"""Scoring the EMA weights on whole scenes, and keeping the best model."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, partial

import tensorflow as tf

from rretina._files import write_json
from rretina._log import logger, track
from rretina.config import Config
from rretina.evaluation.report import write_report
from rretina.evaluation.scoring import evaluate
from rretina.images.io import open_scene
from rretina.inference.detector import Detector
from rretina.inference.inputs import default_scales
from rretina.inference.runtimes.spread import spread
from rretina.inference.runtimes.tensorflow import TensorFlowRuntime
from rretina.inference.scenes import SceneJob
from rretina.model.network import Network, build_network
from rretina.model.store import Weights, assign_weights, save_model
from rretina.structures import Detections
from rretina.training.callbacks import Metrics
from rretina.training.data.prepare import TrainingData
from rretina.training.data.resolution import scene_scales
from rretina.training.logs import TensorBoardLog
from rretina.training.loop import BuiltInCallback
from rretina.training.run_directory import EVALUATION, REPORT, RunDirectory
from rretina.training.saving import CheckpointCallback, make_model_config


class Validator:
    def __init__(
        self, data: TrainingData, config: Config, run: RunDirectory, devices: Sequence[str], only_when_finished: bool
    ) -> None:
        assert data.val
        self._ground_truth, self._resolution, self._devices = data.val, data.resolution, devices
        self._config, self._run, self._only_when_finished = config, run, only_when_finished

    @cached_property
    def _networks(self) -> list[Network]:
        """One on each of the chief's devices, outside the strategy, so that it can run them without the others."""
        networks = []
        for device in self._devices:
            with tf.device(device):
                networks.append(build_network(self._config))
        return networks

    @cached_property
    def _detector(self) -> Detector:
        return Detector(spread([TensorFlowRuntime(network, self._config) for network in self._networks]))

    def is_due(self, step: int, finished: bool) -> bool:
        return (finished or not self._only_when_finished) and self._run.read_evaluation().get("step") != step

    def _detect(self, interrupted: Callable[[], bool]) -> dict[str, Detections] | None:
        data, scenes = self._config.data, self._ground_truth.scenes
        jobs = (
            SceneJob(
                partial(open_scene, scene.image, data.radiometry),
                default_scales(scene.image, scene_scales(scene, data)),
            )
            for scene in scenes
            if scene.image
        )
        detections = {}
        with closing(self._detector.run_jobs(jobs)) as results:
            for scene, result in zip(scenes, track(results, "Validating", len(scenes)), strict=True):
                if interrupted():
                    return None
                if isinstance(result, Exception):
                    logger.warning(f"The objects of validation scene {scene.name} count as missed: {result}")
                else:
                    detections[scene.name] = result
        return detections

    def validate(self, weights: Weights, step: int, interrupted: Callable[[], bool]) -> float | None:
        """The mAP, or None if there is nothing to score or the user stopped it."""
        for network in self._networks:
            assign_weights(network, weights)
        detections = self._detect(interrupted)
        if detections is None:
            return None
        stored = make_model_config(self._config, self._resolution, evaluate(detections, self._ground_truth).to_json())
        evaluation = evaluate(detections, self._ground_truth, thresholds=stored.predict.class_scores)
        result, score = evaluation.to_json() | {"step": step}, evaluation.map50
        best = self._run.read_evaluation(best=True).get("map50")
        save_model(self._run.model, stored, weights)
        if score is not None and (best is None or score > best):
            save_model(self._run.best, stored, weights)
            write_json(self._run.best / EVALUATION, result)
        metrics = [line for line in self._run.read_metrics() if line["loss"] is not None]
        data = self._config.data
        write_report(self._run.path / REPORT, evaluation, metrics, data.radiometry)
        write_json(self._run.path / EVALUATION, result)  # Last, because it marks the validation as done.
        if score is not None:
            logger.info(f"step {step}  validation mAP {score:.3f}")
        return score


class ValidationCallback(BuiltInCallback):
    """Validates on the chief, every `validate_epochs` epochs and at the end. `checkpoints` pauses at those steps."""

    def __init__(
        self, validator: Validator, validate_epochs: int, checkpoints: CheckpointCallback, board: TensorBoardLog
    ) -> None:
        self._validator, self._validate_epochs = validator, validate_epochs
        self._checkpoints, self._board = checkpoints, board

    def on_train_begin(self, step: int) -> None:
        if step:  # The checkpoint was written before this step's validation.
            self.on_step_end(step, {})

    def on_step_end(self, step: int, metrics: Metrics) -> None:
        loop = self._loop
        if loop.is_aborting or not (loop.is_last_step or loop.schedule.ends_epochs(step, self._validate_epochs)):
            return
        if self._validator.is_due(step, loop.schedule.is_finished(loop.state)):
            self._checkpoints.wait_for_save()
            score = self._validator.validate(self.get_weights(), step, loop.is_interrupted)
            self._board.write_scalars(step, {"map50": score})
            if not loop.is_interrupted():
                loop.notify_users(lambda callback: callback.on_validation_end(step, {"map50": score}))
