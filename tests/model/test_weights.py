import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from rretina import UserError, load_config
from rretina.model.layers import normalize
from rretina.model.network import build_network
from rretina.model.pretrained import load_backbone
from rretina.model.store import load_model, save_model
from tests.samples import network_weights

SMALL = load_config("demo").updated({"model.backbone_width": 0.125, "anchors.ratios": (1, 2)})
# From timm 1.0.32 on PyTorch 2.14.1, for the image below: each level's mean, and some values by flat NHWC index.
TIMM_FEATURES = json.loads((Path(__file__).parent / "timm_features.json").read_text())


def save_as_timm(network, path):
    tensors = {}
    for name, value in network_weights(network).items():
        if name.startswith("backbone."):
            order = (0,) if value.ndim == 1 else (2, 3, 0, 1) if ".conv_dw." in name else (3, 2, 0, 1)
            tensors[name.removeprefix("backbone.")] = value.transpose(order).copy()
    safetensors.numpy.save_file(tensors, path)


@pytest.mark.parametrize("backbone", TIMM_FEATURES)
def test_imagenet_weights_give_timms_features(backbone):
    config = load_config("res50_dota").updated({"model.backbone": backbone, "model.weights": "imagenet"})
    network = build_network(config)
    try:
        load_backbone(network, config.model)
    except UserError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip("huggingface.co is out of reach")
    image = np.random.RandomState(0).randint(0, 256, (1, 97, 130, 3)).astype(np.uint8)
    for stride, features in network.backbone(normalize(image, config.input.mean, config.input.std)).items():
        expected, found = TIMM_FEATURES[backbone][str(stride.bit_length() - 1)], features.numpy()
        assert list(found.shape) == expected["shape"]
        assert found.mean() == pytest.approx(expected["mean"], abs=1e-5)
        assert {index: found.flat[int(index)] for index in expected["largest"]} == pytest.approx(
            expected["largest"], abs=1e-3
        )


@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv2"])
def test_long_and_dead_filters_load_at_unit_length_with_the_same_features(backbone, tmp_path):
    settings = {"backbone": backbone, "backbone_norm": "frozen", "weights": str(tmp_path / "w")}
    config = SMALL.updated({f"model.{key}": value for key, value in settings.items()})
    source, loaded = build_network(config), build_network(config)
    random = np.random.default_rng(0)
    for name, variable in source.parameters.variables.items():
        value = variable.numpy()
        if value.ndim == 4:
            value *= 10
            value[..., 0, :] = 0
        elif ".running_" in name:
            value = random.uniform(50, 150, value.shape) if name.endswith("var") else random.normal(0, 1, value.shape)
        variable.assign(value.astype(np.float32))
    save_as_timm(source, tmp_path / "w")
    load_backbone(loaded, config.model)

    image = normalize(random.integers(0, 256, (1, 64, 64, 3), np.uint8), config.input.mean, config.input.std)
    for found, expected in zip(loaded.backbone(image).values(), source.backbone(image).values(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    stem = loaded.parameters.variables[f"backbone.{'conv1' if backbone == 'resnet18' else 'conv_stem'}.weight"]
    assert np.square(stem).sum((0, 1, 2)) == pytest.approx(1)


@pytest.mark.parametrize("stages", [3, 4])
@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv2"])
def test_a_shortened_backbone_loads_from_the_whole_file_and_keeps_every_level(backbone, stages, tmp_path):
    settings = {"backbone": backbone, "weights": str(tmp_path / "w"), "stages": 5, "max_level": 6}
    config = SMALL.updated({f"model.{key}": value for key, value in settings.items()})
    whole, short = build_network(config), build_network(config.updated({"model.stages": stages, "train.seed": 1}))
    save_as_timm(whole, tmp_path / "w")
    load_backbone(whole, config.model)
    load_backbone(short, config.updated({"model.stages": stages}).model)

    image = np.random.default_rng(0).integers(0, 256, (1, 97, 130, 3), np.uint8)
    found, expected = (
        short.backbone(normalize(image, config.input.mean, config.input.std)),
        whole.backbone(normalize(image, config.input.mean, config.input.std)),
    )
    assert list(found) == [2**level for level in range(2, stages + 1)]
    np.testing.assert_array_equal(found[2**stages], expected[2**stages])
    assert short(image)[0].shape == whole(image)[0].shape


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer2.0.conv1.weight": None}, "1 missing .*layer2.0.conv1"),
        ({"layer1.2.conv1.weight": np.zeros((8, 8, 3, 3))}, "1 unexpected .*layer1.2"),
        ({"conv1.weight": np.zeros((8, 4, 7, 7))}, "1 of another shape"),
        ({"bn1.bias": np.full(8, np.nan)}, "1 not finite"),
    ],
)
def test_a_partly_matching_file_is_an_error(small_backbone, tmp_path, change, cause):
    tensors = safetensors.numpy.load_file(small_backbone) | change
    safetensors.numpy.save_file({key: value for key, value in tensors.items() if value is not None}, tmp_path / "w")
    config = SMALL.updated({"model.weights": str(tmp_path / "w")})
    with pytest.raises(UserError, match=cause):
        load_backbone(build_network(config), config.model)


def test_a_missing_or_foreign_file_is_an_error(tmp_path):
    (tmp_path / "model.pth").write_bytes(b"PK\x03\x04 not safetensors")
    network = build_network(SMALL)
    with pytest.raises(UserError, match=r"model.weights: cannot download timm/resnet50--x .*HFValidationError"):
        load_backbone(network, SMALL.updated({"model.weights": "timm/resnet50--x"}).model)
    for name, cause in ("gone.safetensors", "no file"), ("model.pth", "not a readable safetensors"):
        with pytest.raises(UserError, match=cause):
            load_backbone(network, SMALL.updated({"model.weights": str(tmp_path / name)}).model)


@pytest.fixture
def stored(tmp_path):
    weights = {name: value + 0.01 for name, value in network_weights(build_network(SMALL)).items()}
    save_model(tmp_path / "model", SMALL, weights)
    return weights


def test_a_stored_model_loads_whole_from_its_run_or_its_folder(stored, tmp_path):
    for path in tmp_path, tmp_path / "model":
        network, config = load_model(path)
        assert config == SMALL
        np.testing.assert_equal(network_weights(network), stored)


def test_a_missing_damaged_or_newer_model_is_an_error(stored, tmp_path):
    with pytest.raises(UserError, match="No trained model"):
        load_model(tmp_path / "elsewhere")
    weights, description = tmp_path / "model" / "weights.safetensors", tmp_path / "model" / "model.json"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(UserError, match="not a readable"):
        load_model(tmp_path)
    for version, cause in (2, "needs a newer rretina"), ("1", "format_version is not a number"):
        description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": version}))
        with pytest.raises(UserError, match=cause):
            load_model(tmp_path)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model.fpn_channels": 100_000}, "model.fpn_channels: .* 4096"),
        ({"model.head_channels": 100_000}, "model.head_channels: .* 4096"),
        ({"model.head_depth": 100_000}, "model.head_depth: .* 64"),
        ({"model.backbone_width": 100_000}, "model.backbone_width: .* 8"),
        ({"data.tile_size": 100_000, "train.crop_size": 100_000}, "data.tile_size: .* 16384"),
        ({"predict.candidates": 10**12}, "predict.candidates: .* 10000000"),
        ({"predict.batch_size": 100_000}, "predict.batch_size: .* 4096"),
        ({"data.scales": list(np.linspace(0.5, 1, 100_000))}, "data.scales: .* 100 items"),
        ({f"model.key{n}": 0 for n in range(100_000)}, "Unknown setting 'model.key0'"),
        ({"anchors.scales": [1] * 1000, "anchors.angles": [0] * 1000}, "limit of 1,024"),
        ({"anchors.scales": [1] * 2_000_000}, "limit of 4,000,000 bytes"),
        ({"data.root": json.loads("[" * 100 + "]" * 100)}, "limit of 16 levels"),
        # Each is within its limit, but together they would take 77 GB.
        ({"model.head_channels": 4096, "model.head_depth": 64}, r"should have the shape \[3, 3, 32, 4096\]"),
    ],
)
def test_an_absurd_description_is_refused_in_one_line(changes, cause, stored, tmp_path):
    path = tmp_path / "model" / "model.json"
    description = json.loads(path.read_text())
    for key, value in changes.items():
        section, name = key.split(".")
        description["config"][section][name] = value
    path.write_text(json.dumps(description))
    with pytest.raises(UserError, match=cause) as raised:
        load_model(tmp_path)
    assert "\n" not in str(raised.value)


def test_a_description_too_deep_to_parse_names_the_limit(stored, tmp_path):
    (tmp_path / "model" / "model.json").write_text("[" * 1_000_000 + "]" * 1_000_000)
    with pytest.raises(UserError, match="limit of 16 levels"):
        load_model(tmp_path)


@pytest.mark.parametrize("bands", [2, 4, 7])
def test_the_stem_is_spread_over_the_bands_as_timm_does_it(bands, small_backbone):
    settings = {"model.weights": small_backbone, "model.backbone_norm": "frozen", "model.frozen_stages": 0}
    config = SMALL.updated(settings | {"data.bands": tuple(range(1, bands + 1))})
    network, stored = build_network(config), safetensors.numpy.load_file(small_backbone)
    load_backbone(network, config.model)
    spread = np.tile(stored["conv1.weight"], (1, 3, 1, 1))[:, :bands] * 3 / bands
    weights = network_weights(network)
    folded = weights["backbone.conv1.weight"] * weights["backbone.bn1.weight"]
    folded /= np.sqrt(weights["backbone.bn1.running_var"] + 1e-5)
    np.testing.assert_allclose(folded, spread.transpose(2, 3, 1, 0), rtol=1e-4)
