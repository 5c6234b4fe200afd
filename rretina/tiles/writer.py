"""Writing the tiles of scenes into a directory: threaded, under a lock, and only those that are not there yet."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from rretina._cpus import get_cpu_count
from rretina._errors import UserError
from rretina._files import compute_digest, hold_lock, read_json_lines
from rretina._log import track
from rretina.config import Config
from rretina.datasets.text import Problems
from rretina.images.files import list_pixel_files, list_scene_files
from rretina.images.io import MAX_SCENES_IN_FLIGHT, READER_VERSION, has_reading_changed, image_size, open_scene
from rretina.tiles.files import write_tile
from rretina.tiles.grid import Tiling, Window

DEFAULT_PAD_VALUE = Config().input.pad_value
JOURNAL_NAME, _LOCK_NAME = ".journal", ".lock"
_MAX_TILES = 250_000  # Of one scene. At the default size and overlap, that is a raster 300,000 px a side.
_BYTES_PER_PIXEL = {"png": 2.0, "zstd": 2.2, "jpeg": 0.6}  # On the high side for aerial pictures.


class Source(NamedTuple):
    """A scene's image, and how to cut it. Nodata becomes `pad_value`, whose values repeat over the channels."""

    image: Path
    tiling: Tiling
    pad_value: tuple[int, ...] = DEFAULT_PAD_VALUE


class Cut(NamedTuple):
    """The journal's line for a scene whose tiles are all written. `stamp` is the image file's size and time.

    `sidecar_digests` are those of its mask and georeference files. They are apart from `digest`, which identifies the
    training data, since a GIS writes an `.aux.xml` merely by showing a raster.
    """

    name: str
    width: int
    height: int
    stamp: list[int]
    digest: str
    tile_bytes: list[int]
    reader_version: int = 1
    sidecar_digests: Sequence[str] = ()


def lock_directory(directory: Path) -> AbstractContextManager[None]:
    """Be the one process that writes tiles to `directory`."""
    message = f"Waiting for another process that is cutting tiles into {directory} ..."
    return hold_lock(directory / _LOCK_NAME, message, wait=True)


def cut_scenes(sources: Mapping[str, Source], directory: Path) -> tuple[dict[str, Cut], int]:
    """Bring `directory`/images up to date, under the caller's lock. Returns each scene's record, and how many were cut.

    One directory's tilings differ only in their scales. Bad images are reported together, after the good ones are cut.
    """
    tiles = directory / "images"
    tiles.mkdir(exist_ok=True)
    journal, problems = read_journal(directory), Problems()
    done, sizes = {}, {}
    for name, (image, tiling, _) in sources.items():
        try:
            if name in journal and _is_current(journal[name], image, tiles, tiling):
                done[name] = journal[name]
            else:
                sizes[name] = image_size(image)
                check_tile_count(image, sizes[name], tiling)
        except UserError as error:
            problems.messages.append(str(error))
    problems.raise_if_any()
    if not sizes:
        return done, 0
    for name in sizes.keys() & journal.keys():
        if sizes[name] != (journal[name].width, journal[name].height):
            for path in get_tile_paths(journal[name], tiles, sources[name].tiling):
                path.unlink(missing_ok=True)
    _check_space(directory, sum(_estimate_bytes(size, sources[name].tiling) for name, size in sizes.items()))
    cores = get_cpu_count()
    # Scene threads decode and wait, and tile threads encode, so that even one large scene uses every core.
    with (
        (directory / JOURNAL_NAME).open("a", buffering=1) as log,
        ThreadPoolExecutor(cores) as encoders,
        ThreadPoolExecutor(min(cores, MAX_SCENES_IN_FLIGHT)) as decoders,
    ):
        # Void the old lines first: a kill may leave a scene's tiles part old and part new.
        log.writelines("\n" + json.dumps(journal[name]._replace(tile_bytes=[])) for name in sizes if name in journal)
        log.flush()
        jobs = [decoders.submit(_cut_scene, name, *sources[name], tiles, encoders) for name in sizes]
        try:
            for job in track(as_completed(jobs), "Cutting scenes", len(jobs)):
                try:
                    cut = job.result()
                except UserError as error:
                    problems.messages.append(str(error))
                    continue
                done[cut.name] = cut
                log.write(f"\n{json.dumps(cut)}\n")
        finally:
            for pool in (decoders, encoders):  # So that Ctrl-C does not wait for the queues.
                pool.shutdown(wait=False, cancel_futures=True)
    problems.raise_if_any()
    return done, len(sizes)


def read_journal(directory: Path) -> dict[str, Cut]:
    cuts = {}
    for fields in read_json_lines(directory / JOURNAL_NAME):
        with suppress(TypeError):
            cut = Cut(*fields)
            cuts[cut.name] = cut
    return cuts


def _read_stamp(image: Path) -> list[int]:
    statuses = [path.stat() for path in list_pixel_files(image)]
    return [number for status in statuses for number in (status.st_size, status.st_mtime_ns)]


def _compute_image_digest(image: Path) -> str:
    """Of the file, or for a mosaic, of all the files that it is made of."""
    first, *others = map(compute_digest, list_pixel_files(image))
    return hashlib.sha256("".join([first, *others]).encode()).hexdigest()[:32] if others else first


def _compute_sidecar_digests(image: Path) -> list[str]:
    return [compute_digest(path) for path in list_scene_files(image)[len(list_pixel_files(image)) :]]


def get_tile_paths(cut: Cut, tiles: Path, tiling: Tiling) -> list[Path]:
    return [tiles / tiling.file_name(cut.name, window) for window in tiling.windows(cut.width, cut.height)]


def _is_current(cut: Cut, image: Path, tiles: Path, tiling: Tiling) -> bool:
    try:
        is_complete = [path.stat().st_size for path in get_tile_paths(cut, tiles, tiling)] == cut.tile_bytes
        if not is_complete or list(cut.sidecar_digests) != _compute_sidecar_digests(image):
            return False
        if cut.stamp != _read_stamp(image) and cut.digest != _compute_image_digest(image):
            return False
    except OSError:
        return False
    return cut.reader_version == READER_VERSION or not has_reading_changed(image, tiling.radiometry)


def check_tile_count(image: Path, size: tuple[int, int], tiling: Tiling) -> None:
    if (count := tiling.count(*size)[0]) > _MAX_TILES:
        raise UserError(
            f"{image}: tiles of {tiling.size} px that overlap by {tiling.overlap} would number {count:,}, and the "
            f"limit for one scene is {_MAX_TILES:,}. Choose a larger size, a smaller overlap or a smaller scale."
        )


def _estimate_bytes(size: tuple[int, int], tiling: Tiling) -> float:
    return tiling.count(*size)[1] * _BYTES_PER_PIXEL[tiling.tile_format] * tiling.radiometry.channels / 3


def _check_space(directory: Path, needed: float) -> None:
    if needed > (free := shutil.disk_usage(directory).free):
        raise UserError(
            f"The tiles need about {needed / 1e9:,.2f} GB, but the disk of {directory} has {free / 1e9:,.2f} GB free. "
            "Free some, name a directory on another disk (--cache, for `train`), or use JPEG tiles."
        )


def _cut_scene(
    name: str, image: Path, tiling: Tiling, pad_value: tuple[int, ...], tiles: Path, encoders: Executor
) -> Cut:
    stamp, digest, sidecar_digests = _read_stamp(image), _compute_image_digest(image), _compute_sidecar_digests(image)
    pad_value = tuple(islice(cycle(pad_value), tiling.radiometry.channels))
    with open_scene(image, tiling.radiometry) as scene:
        scene.check_valid_pixels()

        def write(window: Window) -> int:
            return write_tile(tiles / tiling.file_name(name, window), scene.scaled_window(*window, pad_value))

        tile_bytes = list(encoders.map(write, tiling.windows(scene.width, scene.height)))
        return Cut(name, scene.width, scene.height, stamp, digest, tile_bytes, READER_VERSION, sidecar_digests)
