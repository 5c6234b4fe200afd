"""Generated aerial-looking scenes with exact labels, for the demo and the tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike

from rretina._files import write_file

CLASSES = ("plane", "ship", "vehicle", "tennis-court")

_EMPTY_EVERY = 8
_SUPERSAMPLING = 2
_SUN = np.array([0.8, 0.6])
_FIELDS = [(92, 116, 66), (112, 128, 76), (140, 132, 92), (122, 104, 78), (78, 102, 62), (152, 146, 104)]
_PAINTS = [(236, 236, 232), (206, 48, 44), (60, 110, 214), (232, 196, 56), (196, 202, 210), (236, 136, 44)]
_ROOFS = [(150, 96, 76), (128, 122, 118), (112, 84, 72)]
_COURTS = [(48, 96, 170), (40, 142, 104), (182, 84, 58)]
_WHITE, _GLASS, _ASPHALT, _CONCRETE, _WATER = (240, 240, 238), (30, 38, 50), (66, 66, 70), (138, 138, 134), (30, 62, 86)


def _rectangle(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def _mirrored(half: Sequence[tuple[float, float]]) -> np.ndarray:
    return np.array([*half, *[(x, -y) for x, y in reversed(half)]])


# Outlines in a frame's own coordinates, which run from -1 to 1, with the front toward +x.
_SQUARE = _rectangle(-1, -1, 1, 1)
_CIRCLE = np.array([(np.cos(turn), np.sin(turn)) for turn in np.linspace(0, 2 * np.pi, 24, endpoint=False)])
_HULL = _mirrored([(1, 0), (0.8, 0.6), (0.45, 1), (-0.9, 1), (-1, 0.75)])
_FUSELAGE = _mirrored([(1, 0.04), (0.8, 0.15), (-0.6, 0.15), (-1, 0.05)])
_WINGS = _mirrored([(0.45, 0), (-0.1, 1), (-0.3, 1), (-0.12, 0)])
_TAIL = _mirrored([(-0.6, 0), (-0.86, 0.44), (-1, 0.44), (-0.92, 0)])


@dataclass(frozen=True)
class _Frame:
    """A rotated rectangle in the scene."""

    x: float
    y: float
    length: float
    width: float
    angle: float

    def points(self, outline: ArrayLike = _SQUARE) -> np.ndarray:
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        scaled = np.asarray(outline) * (self.length / 2, self.width / 2)
        return scaled @ np.array([(cos, sin), (-sin, cos)]) + (self.x, self.y)

    def part(self, along: float, across: float, length: float, width: float, turn: float = 0) -> _Frame:
        """A frame whose centre lies that many pixels from this one's, on this one's axes."""
        x, y = self.points([2 * along / self.length, 2 * across / self.width])
        return _Frame(x, y, length, width, self.angle + turn)


class _Painter:
    """Paints one scene, and keeps its labels and the ground that is taken."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.width, self.height = (int(side) for side in random.integers(520, 700, 2))
        self.canvas = np.zeros((self.height * _SUPERSAMPLING, self.width * _SUPERSAMPLING, 3), np.uint8)
        self.taken: list[shapely.Polygon] = []
        self.labels: list[tuple[np.ndarray, str]] = []

    def fill(self, points: np.ndarray, colour: ArrayLike) -> None:
        corners = np.round((points * _SUPERSAMPLING - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(self.canvas, [corners], np.asarray(colour, float).tolist(), shift=4)

    def raised(self, points: np.ndarray, colour: ArrayLike, ground: ArrayLike, height: float) -> None:
        self.fill(points + _SUN * height, np.asarray(ground) * 0.55)
        self.fill(points, colour)

    def shade(self, *colours: tuple[int, int, int]) -> np.ndarray:
        return np.asarray(self.random.choice(colours)) * self.random.uniform(0.9, 1.06)

    def free_frame(
        self, length: float, width: float, within: shapely.Polygon, taken: list, tries: int = 120
    ) -> _Frame | None:
        """A random place inside `within` that touches nothing in `taken`, to which it is added."""
        left, top, right, bottom = within.bounds
        places = self.random.uniform((left, top, -np.pi), (right, bottom, np.pi), (tries, 3))
        centres, turns = places[:, :1] + 1j * places[:, 1:2], np.exp(1j * places[:, 2:])
        corners = centres + turns * (_SQUARE @ (length / 2 + 2, (width / 2 + 2) * 1j))
        inside = shapely.contains_xy(within, corners.real, corners.imag).all(axis=1)
        for (x, y, angle), points in zip(places[inside], corners[inside], strict=True):
            spaced = shapely.polygons(np.stack([points.real, points.imag], axis=1))
            if not shapely.intersects(spaced, taken).any():
                taken.append(spaced)
                return _Frame(x, y, length, width, angle)
        return None

    def site(self, length: float, width: float) -> _Frame | None:
        return self.free_frame(length, width, shapely.box(0, 0, self.width, self.height), self.taken)

    def fields(self) -> None:
        land = _Frame(self.width / 2, self.height / 2, 1, 1, self.random.uniform(0, np.pi))
        for across in range(-520, 521, 130):
            along = -560.0
            while along < 520:
                length, colour = self.random.uniform(110, 260), self.shade(*_FIELDS)
                field = land.part(along + length / 2, across, length, 130)
                self.fill(field.points(), colour * 0.75)
                self.fill(field.part(0, 0, length - 3, 127).points(), colour)
                for furrow in range(-56, 57, 8) if self.random.random() < 0.3 else ():
                    self.fill(field.part(0, furrow, length - 8, 1).points(), colour * 0.9)
                along += length

    def road(self) -> _Frame:
        """A straight road that passes near the scene's edge, so that it leaves room for the sites."""
        centre = _Frame(self.width / 2, self.height / 2, 1, 1, self.random.uniform(-np.pi, np.pi))
        road = centre.part(0, self.random.uniform(170, 250), 1100, 32)
        self.fill(road.part(0, 0, 1100, 37).points(), (150, 144, 126))
        self.fill(road.points(), _ASPHALT)
        for along in range(-540, 540, 22):
            self.fill(road.part(along, 0, 9, 0.6).points(), (170, 170, 160))
        self.taken.append(shapely.Polygon(road.points()))
        return road

    def traffic(self, road: _Frame) -> None:
        scene = shapely.box(0, 0, self.width, self.height)
        for along in range(-480, 480, 60):
            car = road.part(along + self.random.uniform(-12, 12), float(self.random.choice([-8, 8])), 26, 13)
            if self.random.random() < 0.4 and scene.contains(shapely.Polygon(car.points())):
                self.vehicle(car)

    def vehicle(self, frame: _Frame) -> None:
        self.raised(frame.points(), self.shade(*_PAINTS), _ASPHALT, 1.2)
        self.fill(frame.points(_rectangle(0.25, -0.72, 0.48, 0.72)), _GLASS)
        self.fill(frame.points(_rectangle(-0.66, -0.66, -0.56, 0.66)), _GLASS)
        self.labels.append((frame.points(), "vehicle"))

    def car_park(self, occupied: bool) -> None:
        bays, length, width = self.random.integers(5, 9), self.random.uniform(25, 32), self.random.uniform(12, 15)
        pitch = width + 4
        if (park := self.site(bays * pitch + 12, 2 * length + 30)) is None:
            return
        self.fill(park.points(), self.shade(_ASPHALT))
        for side in (-1, 1):
            for bay in np.arange(bays) - (bays - 1) / 2:
                if occupied and self.random.random() < 0.8:
                    turn = side * np.pi / 2 + self.random.normal(0, 0.02)
                    across = side * (length / 2 + 8) + self.random.uniform(-1.5, 1.5)
                    self.vehicle(park.part(bay * pitch, across, length * self.random.uniform(0.9, 1), width, turn))

    def lake(self, occupied: bool) -> None:
        if (frame := self.site(*self.random.uniform((230, 170), (300, 220)))) is None:
            return
        turns = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        circle = np.stack([np.cos(turns), np.sin(turns)], axis=1)
        waves = 0.95 + 0.05 * np.sin(3 * turns + self.random.uniform(0, 6)) + 0.02 * np.sin(7 * turns)
        shore = np.sign(circle) * np.abs(circle) ** 0.7 * waves[:, None]
        self.fill(frame.points(shore * 1.04), (176, 164, 128))
        self.fill(frame.points(shore), self.shade(_WATER))
        water, afloat = shapely.Polygon(frame.points(shore)), list[shapely.Polygon]()
        for _ in range(self.random.integers(5, 9) if occupied else 0):
            length = self.random.uniform(38, 70)
            if ship := self.free_frame(length, length * self.random.uniform(0.3, 0.38), water, afloat):
                self.raised(ship.points(_HULL), self.shade(_WHITE), _WATER, 2)
                self.fill(ship.points(_HULL * (0.86, 0.66)), self.shade((160, 110, 70), (150, 60, 50), (120, 130, 140)))
                self.fill(ship.points(_rectangle(-0.65, -0.5, -0.3, 0.5)), _WHITE)
                self.labels.append((ship.points(), "ship"))

    def apron(self, occupied: bool) -> None:
        if (frame := self.site(*self.random.uniform((210, 150), (260, 185)))) is None:
            return
        concrete = self.shade(_CONCRETE)
        self.fill(frame.points(), concrete)
        for joint in np.linspace(-1, 1, 7)[1:-1]:
            self.fill(frame.points(_rectangle(joint, -1, joint + 0.002, 1)), concrete * 0.9)
        self.fill(frame.part(0, 0, frame.length, 0.8).points(), (190, 170, 80))
        apron, parked = shapely.Polygon(frame.points()), list[shapely.Polygon]()
        for _ in range(self.random.integers(4, 7) if occupied else 0):
            side = self.random.uniform(36, 58)
            if plane := self.free_frame(side, side, apron, parked):
                for outline in (_WINGS, _TAIL, _FUSELAGE):
                    self.fill(plane.points(outline) + _SUN * 3, concrete * 0.55)
                for outline, colour in (_WINGS, (222, 226, 230)), (_TAIL, self.shade(*_PAINTS)), (_FUSELAGE, _WHITE):
                    self.fill(plane.points(outline), colour)
                self.labels.append((plane.points(), "plane"))

    def tennis_courts(self) -> None:
        count, length = self.random.integers(1, 4), self.random.uniform(50, 68)
        pitch = length / 2 + 9
        if (ground := self.site(length + 14, count * pitch + 5)) is None:
            return
        self.fill(ground.points(), self.shade((70, 110, 90), (130, 92, 76)))
        colour = self.shade(*_COURTS)
        for place in np.arange(count) - (count - 1) / 2:
            court = ground.part(0, place * pitch, length, length / 2)
            self.fill(court.points(), _WHITE)
            self.fill(court.part(0, 0, length - 3, length / 2 - 3).points(), colour)
            for along in (-0.27 * length, 0, 0.27 * length):
                self.fill(court.part(along, 0, 0.6, length / 2).points(), _WHITE)
            self.fill(court.part(0, 0, 0.54 * length, 0.6).points(), _WHITE)
            self.labels.append((court.points(), "tennis-court"))

    def clutter(self) -> None:
        """Houses and trees, which carry no label."""
        for _ in range(self.random.integers(3, 8)):
            if house := self.site(*self.random.uniform((26, 20), (48, 30))):
                roof = self.shade(*_ROOFS)
                self.raised(house.points(), roof, _FIELDS[0], 4)
                self.fill(house.points(_rectangle(-1, 0, 1, 1)), roof * 0.82)
        for _ in range(self.random.integers(15, 35)):
            size = self.random.uniform(9, 20)
            if tree := self.site(size, size):
                crown, leaves = _CIRCLE * self.random.uniform(0.8, 1, (len(_CIRCLE), 1)), self.shade((46, 78, 44))
                self.raised(tree.points(crown), leaves, _FIELDS[0], 3)
                self.fill(tree.points(crown * 0.5) - _SUN * size / 8, leaves * 1.25)

    def photograph(self) -> np.ndarray:
        """The canvas at its final size, under uneven light and with grain: uint8 RGB [H,W,3]."""
        size = self.width, self.height
        picture = cv2.resize(self.canvas, size, interpolation=cv2.INTER_AREA).astype(np.float32)
        light = np.full(size[::-1], self.random.uniform(0.9, 1.05), np.float32)
        for cells, strength in (6, 0.04), (60, 0.02), (400, 0.025):
            noise = self.random.standard_normal((cells, cells), np.float32) * np.float32(strength)
            light += cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)
        return (picture * light[..., None]).clip(0, 255).astype(np.uint8)


def generate_scene(random: np.random.Generator, empty: bool = False) -> tuple[np.ndarray, list[tuple[np.ndarray, str]]]:
    """A uint8 RGB picture [H,W,3], and each object's corners [4,2] and class."""
    painter = _Painter(random)
    painter.fields()
    road = painter.road()
    for paint_site in (painter.apron, painter.lake, painter.car_park, painter.car_park):
        paint_site(occupied=not empty)
    if not empty:
        painter.traffic(road)
        for _ in range(2):
            painter.tennis_courts()
    painter.clutter()
    return painter.photograph(), painter.labels


def generate_dataset(folder: Path, train_scenes: int, val_scenes: int, seed: int = 0) -> None:
    """Write `folder/{train,val}/{images,labelTxt}`. A scene depends only on the seed, its split and its number."""
    for split_number, (split, count) in enumerate((("train", train_scenes), ("val", val_scenes))):
        images, labels = Path(folder, split, "images"), Path(folder, split, "labelTxt")
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(exist_ok=True)
        for number in range(count):
            random = np.random.default_rng([seed, split_number, number])
            picture, objects = generate_scene(random, empty=number % _EMPTY_EVERY == _EMPTY_EVERY - 1)
            lines = (f"{' '.join(f'{value:.1f}' for value in corners.flat)} {name} 0\n" for corners, name in objects)
            write_file(images / f"{split}{number:03}.png", cv2.imencode(".png", picture[..., ::-1])[1].tobytes())
            write_file(labels / f"{split}{number:03}.txt", "".join(lines))
