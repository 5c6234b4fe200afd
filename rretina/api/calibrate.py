"""`rretina.calibrate`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rretina._errors import UserError
from rretina._log import logger
from rretina._messages import some_of
from rretina._outputs import OutputDirectory
from rretina.api._settings import label_options, split_settings
from rretina.api.evaluate import predict_dataset
from rretina.datasets.discovery.layout import find_layout
from rretina.datasets.load import read_dataset
from rretina.evaluation import scoring
from rretina.evaluation.counting import fit_thresholds
from rretina.evaluation.scores import Scores
from rretina.inference.detector import Detector
from rretina.inference.runtimes.load import onnx_file
from rretina.inference.thresholds import resolve_thresholds
from rretina.model.store import find_model, model_files, read_weights, save_model
from rretina.structures import get_class_thresholds


@dataclass(frozen=True)
class Calibration:
    """What `rretina.calibrate` fitted. With `out`, it can be passed wherever a model can.

    Attributes:
        path: The calibrated model's directory, or None without `out`.
        thresholds, previous_thresholds: The score from which each of the model's classes is counted.
        scores, previous_scores: The metrics on the data at those thresholds, with each class's `count_error`.
    """

    path: Path | None
    thresholds: dict[str, float]
    previous_thresholds: dict[str, float]
    scores: Scores
    previous_scores: Scores

    def __fspath__(self) -> str:
        if self.path is None:
            raise UserError("This calibration wrote no model. Pass `out` to rretina.calibrate.")
        return os.fspath(self.path)


def calibrate(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    gpus: Sequence[int] | None = None,
    overwrite: bool = False,
) -> Calibration:
    """Fit each class's counting threshold to labelled scenes that the model did not train on.

    Args:
        model: A run or model directory, an ONNX file, or a name from `rretina models`.
        data: Images with their labels, in any format.
        out: A directory for the same model with the new thresholds. None writes nothing.
        split: The split to fit to. The default is "val" if `data` has it, and otherwise every scene.
        settings: Dotted keys that say how to read the labels, or how to predict. `out` stores the latter.
        gpus: The GPUs to use; `[]` means the CPU. The default is the first GPU.
        overwrite: Also replace a model that was edited, or that this function did not write.

    Returns:
        The `thresholds`, the model's `path`, and the `scores` on `data`. A class that has no correct detection in
        `data` keeps its threshold.

    Raises:
        UserError: If no class has a correct detection, or `out` is given for an ONNX file.

    Example:
        >>> rretina.calibrate("runs/dota", "my_scenes", out="my_model").thresholds
    """
    label_settings, model_settings = split_settings(settings)
    root, options, output = Path(data), label_options(label_settings), None
    if out is not None:
        if onnx_file(model):
            raise UserError(
                f"--out writes a model directory, but {model} is an ONNX file. Leave --out out to get the thresholds "
                "as a setting, or calibrate the model before exporting it."
            )
        output = OutputDirectory(Path(out), "calibrate", overwrite, model_files(find_model(model)))
        output.check_replaceable(path.name for path in model_files(output.path))
    if split is None and any("val" in entry.splits for entry in find_layout(root, options).entries):
        logger.info(f"Calibrating on the val split of {root}. --split selects another.")
        split = "val"
    ground_truth = read_dataset(root, split, options=options)
    for message in ground_truth.warnings:
        logger.warning(message)

    detector = Detector.load(model, settings=model_settings, gpus=gpus)
    weights = read_weights(model_files(find_model(model))[1]) if output else {}  # Before training can replace them.
    candidates = {name: objects.candidates for name, objects in predict_dataset(detector, ground_truth).items()}

    previous = dict(zip(detector.class_names, resolve_thresholds(detector.config, None).class_scores, strict=True))
    previous_metrics = scoring.evaluate(candidates, ground_truth, thresholds=previous).to_json()
    fitted = fit_thresholds(previous_metrics)
    if not fitted:
        raise UserError(
            f"The model detects none of the objects in {root}, so no threshold can be fitted. Its classes are "
            f"{some_of(detector.class_names)}, and the labels have {some_of(ground_truth.classes)}; --rename maps them."
        )
    thresholds = dict(zip(previous, get_class_thresholds(detector.class_names, previous | fitted), strict=True))
    metrics = scoring.evaluate(candidates, ground_truth, thresholds=thresholds).to_json()
    if output:
        with output:
            save_model(output.staging_directory, detector.config.updated({"predict.class_scores": thresholds}), weights)
            output.commit(marker=model_files(output.path)[0].name)
    path = output.path if output else None
    return Calibration(path, thresholds, previous, Scores(metrics), Scores(previous_metrics))
