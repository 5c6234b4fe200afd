import numpy as np

from rretina._outputs import OutputDirectory
from rretina.geometry import boxes_to_polygons
from rretina.results.store import ResultsMetadata, SceneRecord
from rretina.results.writers import WRITERS, Results
from rretina.structures import Detections
from tests.predicting import SCENE


def test_yolo_boxes_pass_ultralytics_limits_and_the_others_keep_their_corners(tmp_path):
    """Its loader takes the upright box around the corners, and wants that one's centre and sides from 0 to 1."""
    boxes = [[5, 100, 60, 20, 0.3], [-10, 100, 60, 20, 0.3], [200, 330, 60, 40, 1], [200, 160, 500, 20, 0.1]]
    found = Detections(boxes_to_polygons(boxes), np.ones(4), np.zeros(4, np.int32), ("ship",))
    metadata = ResultsMetadata(model={"name": "tiny"}, class_names=["ship"], scenes={"s4": SceneRecord(str(SCENE))})
    with OutputDirectory(tmp_path, "test") as output:
        WRITERS["yolo"].write(output, Results(metadata, [("s4", found)]))
        output.commit()
    corners = np.loadtxt(tmp_path / "labels/s4.txt")[:, 1:].reshape(-1, 4, 2)
    upright = np.hstack([(corners.min(axis=1) + corners.max(axis=1)) / 2, np.ptp(corners, axis=1)])
    assert upright.shape == (4, 4) and upright.min() > 0 and upright.max() <= 1
    assert corners[0].min() < 0 and np.allclose(corners[0] * (400, 320), found.polygons[0], atol=1e-3)
