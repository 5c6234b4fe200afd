"""Generated scenes of arrows. Live and dead ones look the same in red, green and blue, and differ in a fourth band."""

import cv2
import numpy as np

from rretina.geometry import boxes_to_polygons
from tests.rasters import write_raster

CLASSES = "dead", "live"


def write_scenes(folder, count, seed, bands=4):
    """16-bit GeoTIFFs of 192 px with nine objects each. An object's front is its dark end. The last band tells."""
    random = np.random.default_rng(seed)
    for kind in "images", "labelTxt":
        (folder / kind).mkdir(parents=True)
    for number in range(count):
        planes, lines = random.integers(40, 80, (bands, 192, 192), np.uint8), []
        for x, y in np.mgrid[32:192:64, 32:192:64].reshape(2, -1).T + random.uniform(-8, 8, (9, 2)):
            length, angle, label = random.uniform(32, 42), random.uniform(-np.pi, np.pi), random.integers(2)
            nose = x + length / 3 * np.cos(angle), y + length / 3 * np.sin(angle), length / 4, 10, angle
            body, nose = np.roll(boxes_to_polygons([[x, y, length, 16, angle], nose]), -1, axis=1)
            for plane, value in zip(planes, [200] * (bands - 1) + [(110, 220)[label]], strict=True):
                for polygon, shade in (body, value), (nose, 10):
                    cv2.fillPoly(plane, [np.int32((polygon - 0.5) * 16)], shade, shift=4)
            lines.append(f"{' '.join(f'{value:.1f}' for value in body.flat)} {CLASSES[label]} 0\n")
        write_raster(folder / f"images/{folder.name}{number}.tif", planes.transpose(1, 2, 0) * np.uint16(16), "utm")
        (folder / f"labelTxt/{folder.name}{number}.txt").write_text("".join(lines))
