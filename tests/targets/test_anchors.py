import numpy as np

from rretina import Config, load_config
from rretina.targets.anchors import make_anchors


def test_the_published_anchor_counts():
    assert make_anchors(load_config("res50_dota_rotated_anchors"), 800).shape == (1_681_218, 5)
    flat = Config(anchors={"scales": (1, 1.26, 1.59), "ratios": (0.5, 1, 2)})
    assert len(make_anchors(flat, 800)) == 120_087


def test_the_order_is_level_row_column_shape():
    cfg = Config(model={"min_level": 4, "max_level": 5}, anchors={"size": 2, "ratios": 4, "angles": (0, -90)})
    expected = [
        (x, y, 4 * stride, stride, angle)
        for stride, centres in ((16, (8, 24, 40)), (32, (16, 48)))
        for y in centres
        for x in centres
        for angle in (0, -np.pi / 2)
    ]
    anchors = make_anchors(cfg, 33)
    assert anchors.dtype == np.float32
    np.testing.assert_array_equal(anchors, np.float32(expected))
