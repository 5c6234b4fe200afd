"""Which images a run predicts, and the name of each in the results."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rretina._errors import UserError
from rretina._messages import some_of
from rretina._names import scene_name
from rretina.images.files import find_images
from rretina.images.generated import find_generated_files


def name_images(paths: Sequence[Path], image_paths: Sequence[Path] | None = None) -> dict[str, Path]:
    """The images in these files and directories by scene name, or those of them in `image_paths`.

    Pictures and copies that rretina wrote count only when they or their own directory are named.
    """
    images: dict[tuple[str, Path], Path] = {}
    for path in _find_input_images(paths) if image_paths is None else image_paths:
        images.setdefault((scene_name(path.stem), path.resolve()), path)
    if not images:
        raise UserError(f"No images in {some_of(paths)}, but for those that rretina wrote. Name their own directory.")
    stem_counts = Counter(stem for stem, _ in images)
    named: dict[str, Path] = {}
    root = _find_common_directory(paths) if len(stem_counts) < len(images) else ""
    for (stem, _), path in images.items():
        name = stem if stem_counts[stem] == 1 else _name_by_path(path, root)
        if (first := named.setdefault(name, path)) != path:
            raise UserError(
                f"{first} and {path} would both be the scene {name!r} in the results. Rename one, or predict "
                "them in separate runs."
            )
    return named


def _find_input_images(paths: Sequence[Path]) -> list[Path]:
    images, directories = find_images(paths), {path for path in paths if path.is_dir()}
    generated = set().union(*(find_generated_files(directory, images) for directory in directories))
    named = set(paths)
    return [path for path in images if path not in generated or path in named]


def _find_common_directory(paths: Sequence[Path]) -> str:
    directories = {os.path.abspath(path if path.is_dir() else path.parent) for path in paths}
    on_one_drive = len({Path(directory).anchor for directory in directories}) == 1
    return os.path.commonpath(list(directories)) if on_one_drive else ""


def _name_by_path(path: Path, root: str) -> str:
    """The path from `root` without the extension, as in `clip1/0001`."""
    path = Path(os.path.abspath(path))
    relative = path.relative_to(root if root and path.is_relative_to(root) else path.anchor)
    return scene_name((relative.parent / path.stem).as_posix())
