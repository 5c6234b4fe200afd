import numpy as np
import pytest

from rretina import UserError
from rretina.datasets.synthetic import generate_scene
from rretina.tiles.files import read_tile, write_tile
from tests.samples import noise


@pytest.mark.parametrize("size", [(1, 1), (5, 7), (3, 8), (9, 9), (40, 17), (1, 64)])
def test_a_cached_tile_is_lossless(tmp_path, size):
    pixels = noise(size[0] + 2, size[1])[:, 1:-1]
    write_tile(tmp_path / "a.zst", pixels)
    assert np.array_equal(read_tile(tmp_path / "a.zst"), pixels)


def test_it_is_at_most_twice_as_large_as_a_png(tmp_path):
    scene = generate_scene(np.random.default_rng(0))[0]
    for pixels in scene, scene[..., [0, 0, 0]], scene.repeat(3, 0).repeat(3, 1)[:500, :500], scene * 0:
        assert write_tile(tmp_path / "a.zst", pixels) <= 2 * write_tile(
            tmp_path / "a.png", np.ascontiguousarray(pixels)
        )


def test_any_damage_is_noticed(tmp_path):
    path, pixels = tmp_path / "a.zst", noise(9, 9)
    write_tile(path, pixels)
    content = path.read_bytes()
    for at in range(len(content)):
        for damaged in content[:at], content[:at] + bytes([content[at] ^ 0x81]) + content[at + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(UserError, match="damaged or truncated"):
                read_tile(path)
