import logging
import shutil

import numpy as np
import pytest

import rretina
from rretina import UserError, load_config
from rretina.model.fine_tuning import get_inherited_settings, load_for_fine_tuning
from rretina.model.network import build_network
from rretina.model.store import load_model, read_config, read_model, save_model
from tests.samples import network_weights

IMAGE = np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3), np.uint8)
TINY = {"model.backbone": "resnet18", "model.backbone_width": 0.125}


@pytest.fixture
def start(imported, caplog):
    """A recipe and changes to it -> the run's config, its network, and the layers that came from the model."""
    caplog.set_level(logging.INFO, "rretina")

    def network_for(recipe, changes, case="le135"):
        folder = imported(case)
        caplog.clear()  # Whichever test imports a case first would also see the import's messages.
        config = load_config(recipe).updated(
            TINY | {"data.classes": "Ship,TennisCourt", "train.init": folder} | changes
        )
        config = config.updated(get_inherited_settings(config, read_config(folder)))
        network, stored = build_network(config), read_model(folder)[1]
        load_for_fine_tuning(network, config, str(folder))
        kept = [name for name, value in network_weights(network).items() if np.array_equal(value, stored.get(name))]
        return config, network, {name.removesuffix(".weight") for name in kept if name.endswith(".weight")}

    return network_for


def test_a_trained_model_keeps_the_outputs_of_shared_classes_however_they_are_spelt(tmp_path):
    small = load_config("demo").updated({"model.backbone_width": 0.125, "anchors.ratios": (1, 2)})
    save_model(tmp_path, small, {name: value + 0.01 for name, value in network_weights(build_network(small)).items()})
    config = small.updated({"data.classes": ("bridge", "ship", "TennisCourt")})
    assert get_inherited_settings(config.updated({"anchors.ratios": 1}), small) == {}
    network = build_network(config)
    load_for_fine_tuning(network, config, str(tmp_path))
    (old_logits, old_deltas, _), (logits, deltas, _) = load_model(tmp_path)[0](IMAGE), network(IMAGE)
    shared = [small.data.classes.index(name) for name in ("ship", "tennis-court")]
    np.testing.assert_allclose(deltas, old_deltas, atol=1e-5)
    np.testing.assert_allclose(logits[..., 1:], old_logits.numpy()[..., shared], atol=1e-5)
    assert np.mean(logits[..., 0]) == pytest.approx(np.log(0.01), abs=0.3)

    wider = small.updated({"model.head_channels": 48})
    with pytest.raises(UserError, match="another kind of model"):
        load_for_fine_tuning(build_network(wider), wider, str(tmp_path))


def test_an_rgb_model_without_headings_starts_a_run_with_more_bands_and_headings(tmp_path):
    small = load_config("demo").updated({"model.backbone_width": 0.125})
    save_model(tmp_path / "rgb", small, {name: v + 0.01 for name, v in network_weights(build_network(small)).items()})
    config = small.updated({"data.bands": "1,2,3,4,5,6", "data.heading_classes": "ship"})
    network = build_network(config)
    load_for_fine_tuning(network, config, str(tmp_path / "rgb"))
    found, expected = network(np.tile(IMAGE, 2)), load_model(tmp_path / "rgb")[0](IMAGE)
    np.testing.assert_allclose(found.logits, expected.logits, atol=1e-4)
    assert found.headings.shape[-1] == 4

    save_model(tmp_path / "six", config, network_weights(network))
    plain = config.updated({"data.heading_classes": None})
    load_for_fine_tuning(build_network(plain), plain, str(tmp_path / "six"))
    with pytest.raises(UserError, match="another kind of model"):
        load_for_fine_tuning(build_network(small), small, str(tmp_path / "six"))


def test_a_recipe_takes_the_head_norm_of_the_model_that_it_starts_from():
    recipe = load_config("res18_dota_cpu")
    older = recipe.updated({"model.head_norm": "group"})
    assert get_inherited_settings(recipe, older) == {"model.head_norm": "group"}
    assert get_inherited_settings(recipe.updated({"model.head_norm": "layer"}), older) == {}


@pytest.mark.parametrize(("case", "backbone"), [("le135", "resnet18"), ("unusual", "resnet50")])
def test_a_standard_recipe_starts_as_the_imported_model(case, backbone, start, imported, caplog):
    config, network, _ = start("res50_custom", {"model.backbone": backbone}, case)
    source, source_config = load_model(imported(case))
    (old_logits, old_deltas, _), (logits, deltas, _) = source(IMAGE), network(IMAGE)
    np.testing.assert_allclose(deltas, old_deltas, atol=1e-5)
    np.testing.assert_allclose(logits[..., 1], old_logits[..., 1], atol=1e-5)
    assert config.anchors == source_config.anchors
    assert caplog.messages == ["Init:     these classes are new, so their outputs are initialized: Ship"]


def test_a_recipes_own_anchors_restart_the_outputs_only(start, caplog):
    config, _, kept = start("res50_dota_rotated_anchors", {})
    assert (config.anchors.per_cell, config.model.box_coder, config.model.head_norm) == (126, "continuous", "none")
    assert {"head.classes.conv1", "head.boxes.conv0", "fpn.output6"} <= kept and "head.boxes.output" not in kept
    assert caplog.text.strip().endswith(": head.classes.output, head.boxes.output, head.headings.output")


def test_a_chosen_coder_restarts_the_box_output_only(start, caplog):
    start("res50_custom", {"model.box_coder": "continuous"})
    assert "model.box_coder=xywha: head.boxes.output\n" in caplog.text


def test_a_narrow_recipe_keeps_its_head_and_takes_the_backbone(start, caplog):
    config, _, kept = start("res18_dota_cpu", {})
    assert (config.model.head_norm, config.model.box_coder, config.anchors.per_cell) == ("layer", "continuous", 1)
    assert "backbone.layer3.1.conv2" in kept and all(name.startswith("backbone.") for name in kept)
    assert "model.fpn_channels=8" in caplog.text and "fpn.lateral4" in caplog.text


def test_a_level_that_is_made_in_another_way_starts_afresh(start):
    _, _, kept = start("res18_dota_cpu", {"model.fpn_channels": 8, "model.head_channels": 8})
    assert {"fpn.output4", "head.boxes.output"} <= kept and not {"fpn.output5", "fpn.output6"} & kept


def test_another_backbone_is_refused_with_the_setting_to_use(start):
    with pytest.raises(UserError, match=r"another kind of model: it has model\.backbone=resnet18"):
        start("res50_custom", {"model.backbone": "resnet34"})


def test_a_run_from_an_imported_model_learns_and_resumes_without_it(imported, generated_data, tmp_path):
    model = shutil.copytree(imported("atss"), tmp_path / "model")
    settings = {"train.init": model, "train.log_every": 10, "train.batch_size": 4, "train.warmup_epochs": 0}
    settings |= {"model.backbone_width": 0.125, "model.fpn_channels": 8, "model.head_channels": 8}
    rretina.train("demo", generated_data, tmp_path / "run", steps=10, settings=settings)
    shutil.rmtree(model)
    first, *_, last = rretina.train("demo", generated_data, tmp_path / "run", steps=50, settings=settings).metrics
    assert last["box_loss"] < 0.9 * first["box_loss"] and last["class_loss"] < first["class_loss"]
    assert read_config(tmp_path / "run").anchors.offset == 0
