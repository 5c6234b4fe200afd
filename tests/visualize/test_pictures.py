import numpy as np

from rretina.images.io import open_scene
from rretina.visualize.pictures import draw_scene


def test_a_huge_scene_is_shrunk_together_with_its_boxes():
    pixels = np.zeros((2500, 5000, 3), np.uint8)
    pixels[2000:2200, 4400:4600] = 0, 0, 200
    corners = np.array([[[4400.0, 2000], [4600, 2000], [4600, 2200], [4400, 2200]]])
    picture = draw_scene(open_scene(pixels), corners, np.zeros(1, int), ("pool",), np.ones(1), max_side=500)[:250]
    assert picture.shape == (250, 500, 3) and tuple(picture[210, 450]) == (0, 0, 200)
    rows, columns = np.nonzero(picture[..., 0] > 60)
    near, far = np.array([columns.min(), rows.min()]), np.array([columns.max(), rows.max()]) + 1
    np.testing.assert_allclose((near + far) / 2, (450, 210), atol=0.5)
    np.testing.assert_allclose(far - near, 20 + 3, atol=1)  # The line has a width of its own.
