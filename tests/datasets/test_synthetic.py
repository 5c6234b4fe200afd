import cv2
import numpy as np
import pytest
import shapely

from rretina.datasets.load import read_dataset
from rretina.datasets.synthetic import CLASSES, generate_dataset, generate_scene


@pytest.fixture(scope="module")
def scenes():
    return [generate_scene(np.random.default_rng(seed)) for seed in range(4)]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_scene_depends_only_on_the_seed_its_split_and_its_number(tmp_path):
    generate_dataset(tmp_path / "small", 1, 1, seed=3)
    generate_dataset(tmp_path / "large", 2, 1, seed=3)
    generate_dataset(tmp_path / "other", 1, 1, seed=4)
    small, large, other = (contents(tmp_path / name) for name in ("small", "large", "other"))
    assert len(small) == 4 and small.items() <= large.items()
    assert len({*large.values(), *other.values()}) == 10


def test_the_files_are_a_clean_dota_data_set_with_an_empty_scene(tmp_path):
    generate_dataset(tmp_path, 8, 0)
    dataset = read_dataset(tmp_path / "train")
    assert set(dataset.classes) == set(CLASSES) and not dataset.warnings
    assert [len(scene.objects) == 0 for scene in dataset.scenes] == [False] * 7 + [True]


def test_objects_lie_inside_the_scene_and_apart(scenes):
    for picture, objects in scenes:
        boxes = shapely.polygons([corners for corners, _ in objects])
        assert shapely.box(0, 0, *picture.shape[1::-1]).contains(boxes).all()
        assert shapely.intersects(boxes[:, None].copy(), boxes).sum() == len(boxes)


def test_a_court_label_runs_along_its_white_line(scenes):
    courts = [(picture, corners) for picture, objects in scenes for corners, name in objects if name == "tennis-court"]
    assert courts
    for picture, corners in courts:
        edges = (corners + np.roll(corners, 1, axis=0)) / 2
        inward = corners.mean(axis=0) - edges
        inward /= np.linalg.norm(inward, axis=1, keepdims=True)
        for depth, white in (0.7, True), (-2, False):
            for point in edges + depth * inward - 0.5:
                assert (cv2.getRectSubPix(picture, (1, 1), point.tolist()).min() > 130) == white
