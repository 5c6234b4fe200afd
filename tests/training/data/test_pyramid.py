import numpy as np

from rretina import Config
from rretina.structures import IGNORED
from rretina.training.data.prepare import prepare_training_data
from rretina.training.data.sampling import Sampler
from tests.samples import dota_folder

LABELS = "20 20 36 20 36 28 20 28 boat 0\n50 200 450 200 450 240 50 240 pier 0\n"


def test_long_objects_are_drawn_from_coarse_levels_and_short_ones_from_the_scene(tmp_path):
    config = Config(
        data={"root": dota_folder(tmp_path, {"train": 1}, (512, 512), LABELS), "classes": "boat,pier"},
        augment={"object_crops": 1, "whole_objects": True},
        train={"crop_size": 128, "batch_size": 40},
    ).updated({"data.pyramid": (0.5, 0.25)})
    tiles = prepare_training_data(config.data, 0).tiles
    assert [(tile.width, tile.objects.flags[0] == IGNORED) for tile in tiles] == [(512, 0), (256, 1), (128, 1)]

    sampler = Sampler(tiles, config)
    assert set(sampler.get_tile_names(0)) == {"train0__1__0___0", "train0__0.25__0___0"}
    samples = sampler.samples(range(40))
    piers = samples.boxes[(samples.labels == 1) & ~samples.ignore]
    assert len(piers) > 10 and np.all(piers[:, 2] < 126)
    whole_scenes = config.updated({"train.crop_size": 512, "augment.object_crops": 0})
    assert set(Sampler(tiles, whole_scenes).get_tile_names(0)) == {"train0__1__0___0"}


def test_a_pyramid_leaves_the_tiles_of_other_runs_alone(tmp_path):
    data = Config(data={"root": dota_folder(tmp_path, {"train": 1}, (512, 512), LABELS)})
    plain, with_levels = (prepare_training_data(data.updated({"data.pyramid": p}).data, 0) for p in (None, 0.5))
    assert plain.fingerprint != with_levels.fingerprint
    assert "reused from" in prepare_training_data(data.data, 0).summary
