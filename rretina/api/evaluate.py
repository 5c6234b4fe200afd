"""`rretina.evaluate`."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rretina._errors import UserError
from rretina._files import check_outputs, write_json
from rretina._log import logger, track
from rretina._messages import counted
from rretina._names import scene_name
from rretina._outputs import OutputFile
from rretina.api._settings import label_options, split_settings
from rretina.datasets.discovery.layout import data_files
from rretina.datasets.headings import require_classes
from rretina.datasets.load import read_dataset
from rretina.datasets.scenes import Dataset
from rretina.evaluation import scoring
from rretina.evaluation.curves import ApMethod
from rretina.evaluation.scores import Scores
from rretina.results.read import DetectionsByScene, list_detection_files, read_detections
from rretina.structures import Detections

if TYPE_CHECKING:
    from rretina.inference.detector import Detector


def evaluate(
    detections: str | os.PathLike[str] | Mapping[str, Detections],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    classes: str | Sequence[str] | None = None,
    ap: ApMethod = "voc07",
    count_difficult: bool = False,
    settings: Mapping[str, Any] | None = None,
    json: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Scores:
    """Score detections on whole scenes, by the DOTA protocol.

    Args:
        detections: What `rretina.predict` wrote, in any format, or a dict from scene name to `Detections`. Their
            candidates are scored. It may also be a model, which then predicts the scenes of `data`.
        data: The labels, in any format, with or without images.
        split: The split to score against, or several, as in "val,test".
        classes: Score only these.
        ap: "voc07" for 11-point AP, or "area" for the area under the curve.
        count_difficult: Count difficult objects, as DOTA-v1.5 and v2.0 do.
        settings: How to read the labels, by dotted key, such as `{"data.label_format": "yolo"}`.
            `data.heading_classes` names the classes whose headings to score, where the detections do not say.
            A model also takes the settings of `Detector.load`.
        json: A file to write the metrics to.
        report: An HTML file to write, with curves, confusions and the worst errors.
        overwrite: Also replace files that were edited, or that this function did not write.

    Returns:
        The metrics: `map50`, `map75`, `map50_95`, `classes` and `to_json()`.

    Example:
        >>> rretina.evaluate("results", "DOTA", split="val").map50
    """
    if ap not in ("voc07", "area"):
        raise UserError(f"ap must be 'voc07' or 'area', but is {ap!r}.")
    root, json_path, report_path = Path(data), Path(json) if json else None, Path(report) if report else None
    is_model = not isinstance(detections, Mapping) and _is_model(detections)
    label_settings, model_settings = split_settings(settings, "data.heading_classes") if is_model else (settings, {})
    options = label_options(label_settings, "data.heading_classes")
    result_files = () if isinstance(detections, Mapping) else list_detection_files(Path(detections))
    check_outputs((json_path, report_path), chain(result_files, data_files(root, options)))
    json_file, report_file = (path and OutputFile(path, "evaluate", overwrite) for path in (json_path, report_path))
    truth = read_dataset(root, split=split, need_images=is_model, unique_names=is_model, options=options)
    if is_model and not isinstance(detections, Mapping):
        from rretina.inference.detector import Detector  # Scoring files should not wait for the runtimes.

        detections = predict_dataset(Detector.load(detections, settings=model_settings), truth)
    by_scene, thresholds = _load_detections(detections, truth)
    require_classes(options.heading_classes or (), truth.classes)
    truth = _rename_scenes_by_path(truth, by_scene)
    _require_one_scene_per_name(root, truth, by_scene)
    for message in truth.warnings:
        logger.warning(message)
    evaluation = scoring.evaluate(by_scene, truth, classes, ap, count_difficult, thresholds, options.heading_classes)
    if split is None:
        _warn_of_splits_without_detections(truth, by_scene)

    if json_file:
        with json_file.stage() as path:
            write_json(path, evaluation.to_json())
    if report_file:
        from rretina.evaluation.report import write_report  # Matplotlib is slow to import.

        with report_file.stage() as path:
            write_report(path, evaluation)
    return Scores(evaluation.to_json())


def _is_model(source: str | os.PathLike[str]) -> bool:
    """Results that lie in a model's directory take precedence over the model."""
    path = Path(source)
    if path.is_dir():
        names = "model.json", "model/model.json", "model.onnx"
        return any((path / name).is_file() for name in names) and not any(list_detection_files(path))
    if path.exists():
        return path.suffix.lower() in (".onnx", ".pt", ".pth")
    from rretina.model.published import PUBLISHED

    return os.fspath(source) in PUBLISHED


def predict_dataset(detector: Detector, dataset: Dataset) -> dict[str, Detections]:
    """The objects in each labelled scene, with their candidates."""
    images = {scene.name: scene.image for scene in dataset.scenes if scene.image}
    logger.info(f"Predicting {counted(len(images), 'scene')} on the {detector.runtime.device}.")
    return {name: detector.predict(image) for name, image in track(images.items(), "Predicting", len(images))}


def _load_detections(
    detections: str | os.PathLike[str] | Mapping[str, Detections], truth: Dataset
) -> tuple[dict[str, Detections], Mapping[str, float]]:
    """The detections by scene name, and the counting thresholds that were stored with them."""
    if not isinstance(detections, Mapping):
        detections = read_detections(Path(detections), {scene.name: scene.image for scene in truth.scenes})
    if isinstance(detections, DetectionsByScene) and not detections.finished:
        raise UserError(
            "The run that wrote these detections has not finished, so scenes may be missing. Run the same "
            "`rretina predict` again, and then any `rretina merge` of its results."
        )
    for name, scene in detections.items():
        if not isinstance(name, str) or not isinstance(scene, Detections):
            raise UserError(f"Expected scene names with their Detections, but {name!r} has a {type(scene).__name__}.")
    thresholds = detections.thresholds if isinstance(detections, DetectionsByScene) else {}
    return {scene_name(name): scene for name, scene in detections.items()}, thresholds


def _rename_scenes_by_path(truth: Dataset, detected: Iterable[str]) -> Dataset:
    """`predict` tells images of one name apart by their path, as `clip1/0001`. Name the labelled scenes likewise."""
    paths = {name for name in detected if "/" in name} - {scene.name for scene in truth.scenes}
    if not paths:
        return truth
    scenes, used_names = [], set()
    for scene in truth.scenes:
        parts = scene.image.absolute().with_suffix("").parts if scene.image else ()
        endings = (scene_name("/".join(parts[start:])) for start in range(1, len(parts) - 1))
        name = next((ending for ending in endings if ending in paths), scene.name)
        if name in paths and name in used_names:
            raise UserError(
                f"The detections of {name!r} fit several labelled images, such as {scene.image}. Add --split."
            )
        used_names.add(name)
        scenes.append(replace(scene, name=name))
    return replace(truth, scenes=scenes)


def _warn_of_splits_without_detections(truth: Dataset, detected: Container[str]) -> None:
    seen = {split for scene in truth.scenes if scene.name in detected for split in scene.splits}
    unseen = {split for scene in truth.scenes for split in scene.splits} - seen
    if seen and unseen:
        logger.warning(
            f"the labels include {', '.join(sorted(unseen))}, where there are no detections. "
            f"To leave that out, add --split {','.join(sorted(seen))}."
        )


def _require_one_scene_per_name(root: Path, truth: Dataset, detected: Container[str]) -> None:
    """Detections name a scene and not its split. They may be of an unlabelled image of the same name."""
    by_name = defaultdict(list)
    for scene in [*truth.scenes, *(scene for scene in truth.unlabelled if scene.name in detected)]:
        by_name[scene.name].append(scene)
    for name, (first, *others) in by_name.items():
        if first.source and (other := next((scene for scene in others if scene.splits != first.splits), None)):
            splits = ", ".join(sorted(first.splits | other.splits))
            raise UserError(
                f"{root} has different scenes named {name!r} ({first.source} and {other.source or other.image}). "
                f"Choose the one split that the detections are of with --split: {splits}."
            )
