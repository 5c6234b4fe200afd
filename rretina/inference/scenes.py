"""A scene's way through the detector: being read as tiles, and having its detections checked against it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import shapely

from rretina._errors import UserError
from rretina.images.area import Area
from rretina.images.georeference import IDENTITY_GRID, Georeference, SquareGrid
from rretina.images.nodata import compute_nodata_fraction
from rretina.images.reader import SceneReader
from rretina.inference.inputs import get_resolution
from rretina.inference.runtimes.protocol import Runtime
from rretina.inference.tiles import InputTile, input_tiles
from rretina.structures import Detections

_MAX_NODATA = 0.5  # The edge of a nodata collar looks like the side of an object.


@dataclass(frozen=True)
class SceneJob:
    """A scene to predict. `open`, and `scales` if it is a function, are called in the reading thread."""

    open: Callable[[], AbstractContextManager[SceneReader]]
    scales: Sequence[float] | Callable[[SceneReader], Sequence[float]]
    area: Area | None = None
    key: str = ""  # What its progress is saved under.
    first_tile: int = 0  # The tiles before this one are in the saved progress.
    region: shapely.Geometry | None = None  # In the scene's pixels. It limits the job as `area` does.


@dataclass(frozen=True)
class SceneTile:
    job: SceneJob
    tile: InputTile


@dataclass(frozen=True)
class SceneEnd:
    """Follows the tiles of a scene. They and `size` are in the pixels of `grid`, and `image_size` in the file's."""

    job: SceneJob
    error: Exception | None = None
    size: tuple[int, int] | None = None
    georeference: Georeference | None = None
    has_nodata: bool = False
    area: shapely.Geometry | None = None  # In the scene's pixels.
    grid: SquareGrid = IDENTITY_GRID
    image_size: tuple[int, int] = (0, 0)


def read_scenes(jobs: Iterable[SceneJob], runtime: Runtime, flip: bool) -> Generator[SceneTile | SceneEnd]:
    for job in jobs:
        yield from _read_scene(job, runtime, flip)


def _read_scene(job: SceneJob, runtime: Runtime, flip: bool) -> Iterator[SceneTile | SceneEnd]:
    try:
        with job.open() as scene:
            georeference = scene.georeference  # First, so that a broken world file wastes no work.
            scales = job.scales(scene) if callable(job.scales) else job.scales
            area = job.area.in_pixels(scene) if job.area else None
            if job.region is not None:
                area = job.region if area is None else area & job.region
                shapely.prepare(area)
            if area is None or not area.is_empty:
                scene.check_valid_pixels()
            grid, size = get_resolution(scene).grid, (scene.width, scene.height)
            for tile in input_tiles(scene, runtime, scales, flip, area, job.first_tile, grid):
                yield SceneTile(job, tile)
            end = SceneEnd(job, None, grid.get_size(*size), georeference, scene.has_nodata, area, grid, size)
    except (UserError, OSError, MemoryError) as error:
        end = SceneEnd(job, error.with_traceback(None))  # Its frames would keep the scene in memory.
    except Exception as error:  # Whatever a decoder makes of one odd file, the other scenes go on.
        end = SceneEnd(job, error)
    yield end


def restrict_to_scene(detections: Detections, end: SceneEnd) -> Detections | Exception:
    """Map merged boxes to the image's pixels. Drop those centred outside the area of interest, or mostly on nodata."""
    if not end.grid.is_identity:
        detections = replace(detections, polygons=end.grid.to_scene(detections.polygons, end.image_size[1]))
    if end.grid.shear:  # The corners of the grid are padding.
        centre_x = detections.polygons[..., 0].mean(axis=1)
        detections = detections[(centre_x >= 0) & (centre_x <= end.image_size[0])]
    if end.area is not None:
        detections = detections[shapely.intersects_xy(end.area, *detections.polygons.mean(axis=1).T)]
    if end.has_nodata and len(detections):
        try:
            with end.job.open() as scene:  # The reading thread has closed it, and gone on to the next.
                detections = detections[compute_nodata_fraction(scene, detections.polygons) <= _MAX_NODATA]
        except (UserError, OSError, MemoryError) as error:
            return error.with_traceback(None)
    return replace(detections, georeference=end.georeference)
