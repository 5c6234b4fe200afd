"""Writing a data set in another label format, for `convert` and for `predict`'s pre-labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from defusedxml import ElementTree

from rretina._log import track
from rretina._messages import counted, some_of
from rretina._outputs import OutputDirectory
from rretina.config import Radiometry
from rretina.datasets.formats.prelabels import ModelLabelledScene, model_of
from rretina.datasets.formats.table import FORMATS
from rretina.datasets.formats.viewable import MAX_PIXELS, as_png, is_too_large, needs_png
from rretina.datasets.scenes import Dataset, Scene
from rretina.datasets.splits import by_folder

WRITTEN_FORMATS = tuple(name for name, format in FORMATS.items() if format.write)
# An image of this name would be paired with the format's own file.
_RESERVED_NAMES = {"yolo": "classes", "labelme": "classes", "cvat": "annotations"}


class ModelLabels(NamedTuple):
    """The model that found a data set's objects, and their `scores` [N] by scene name."""

    name: str
    scores: Mapping[str, np.ndarray]


def stage_dataset(
    output: OutputDirectory,
    dataset: Dataset,
    format: str,
    radiometry: Radiometry = Radiometry(),
    model: ModelLabels | None = None,
) -> list[str]:
    """Stage the labels in `format`, and copies of the images. Returns warnings about what the format cannot hold.

    An image that a labelling tool cannot show is converted to a PNG, with `radiometry`.
    """
    warnings: list[str] = []
    write = FORMATS[format].write
    assert write
    scenes = dataset.scenes
    if model:
        scenes = [ModelLabelledScene(**vars(each), model=model.name, scores=model.scores[each.name]) for each in scenes]
    redrawn, too_large = [], []
    files = write(by_folder(_with_file_names(scenes, format)), dataset.classes, warnings)
    for name, content in track(files, "Writing files", None):
        if isinstance(content, str):
            heading = f"# {model_of(scenes)!a}\n" if model and name == "data.yaml" else ""
            with output.stage(name) as path:
                path.write_bytes((heading + content).encode())
        elif needs_png(content, format):
            redrawn.append(content)
            with output.stage(name, content) as path:
                path.write_bytes(as_png(content, radiometry))
        else:
            too_large += [content] if is_too_large(content, format) else []
            _stage_image(output, name, content)
    if redrawn:
        warnings.append(
            f"{counted(len(redrawn), 'image')} written as upright 8-bit PNG, without map coordinates, so that the tool "
            f"shows what a model sees: {some_of(redrawn)}."
        )
    if too_large:
        warnings.append(
            f"{counted(len(too_large), 'image')} of over {MAX_PIXELS:,} pixels, which labelling tools do not open: "
            f"{some_of(too_large)}. Cut tiles with `rretina crop` first."
        )
    return warnings


def _stage_image(output: OutputDirectory, name: str, image: Path) -> None:
    """An image with its header and world files. A VRT's sources stay where they are, and its copy points to them."""
    from rretina.images.files import list_scene_files

    _, *companions = list_scene_files(image)
    if image.suffix.lower() == ".vrt":
        with output.stage(name) as path:
            path.write_bytes(_with_absolute_sources(image).encode())
        return
    output.stage_copy(name, image)
    for file in companions:
        if file.parent == image.parent and file.name.startswith(f"{image.stem}."):
            output.stage_copy(name.removesuffix(image.suffix) + file.name.removeprefix(image.stem), file)


def _with_absolute_sources(vrt: Path) -> str:
    root = ElementTree.fromstring(vrt.read_bytes())
    for source in root.iter():
        if source.tag in ("SourceFilename", "SourceDataset") and source.text:
            directory = vrt.resolve().parent if source.get("relativeToVRT") == "1" else Path.cwd()
            source.text, source.attrib["relativeToVRT"] = str(directory / source.text.lstrip()), "0"
    return ElementTree.tostring(root, encoding="unicode")


def _with_file_names(scenes: Sequence[Scene], format: str) -> list[Scene]:
    """`clip1/0001` becomes `clip1_0001`: tools expect a flat directory, and a subdirectory would be read as a split."""
    taken, renamed = {scene.name.casefold() for scene in scenes}, []
    for scene in scenes:
        name = plain = scene.name.replace("/", "_").replace("\\", "_").lstrip(".") or "_"
        number, needs_free_name = 2, plain != scene.name or plain.casefold() == _RESERVED_NAMES.get(format)
        while needs_free_name and name.casefold() in taken:
            name, number = f"{plain}-{number}", number + 1
        taken.add(name.casefold())
        renamed.append(replace(scene, name=name))
    return renamed
