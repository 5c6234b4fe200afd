"""What the writers of all formats share."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rretina._errors import UserError
from rretina.datasets.scenes import Scene


def scene_size(scene: Scene) -> tuple[int, int]:
    """(width, height), from the image or else from its labels."""
    from rretina.images.io import image_size

    size = image_size(scene.image) if scene.image else scene.stated_size
    if size is None:
        raise UserError(f"{scene.source}: this format needs the image's size, but the image is missing. Add it.")
    return size


def image_name(scene: Scene) -> str:
    return scene.name + (scene.image.suffix if scene.image else ".png")


def in_folder(*parts: str) -> str:
    """A relative path. A data set without splits has "" for its split, which adds no folder."""
    return "/".join(part for part in parts if part)


def image_files(scenes: Iterable[Scene], folder: str) -> Iterator[tuple[str, Path]]:
    """Where each scene's image is copied to, and from where."""
    for scene in scenes:
        if scene.image:
            yield in_folder(folder, image_name(scene)), scene.image
