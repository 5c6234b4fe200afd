"""Pretrained backbone weights, in timm's file layout."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from rretina._errors import UserError
from rretina._log import logger
from rretina.config import ModelConfig
from rretina.model.backbone import BACKBONE_PREFIX, build_backbone
from rretina.model.download import download_hub_file
from rretina.model.json_file import read_json
from rretina.model.layers import Parameters
from rretina.model.network import Network
from rretina.model.registry import get_backbone
from rretina.model.store import assign_weights, check_weights, get_weight_shapes, read_weights

_MIN_FILTER_LENGTH = 1e-6


def _resolve_source(config: ModelConfig) -> Path | str:
    """A safetensors file, or a name on huggingface.co."""
    name = str(get_backbone(config.backbone).weights if config.weights == "imagenet" else config.weights)
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if name.endswith(".safetensors") or not re.fullmatch(r"[\w-]+/[\w.-]+", name):
        raise UserError(
            f"model.weights: there is no file {name}. Give a safetensors file, or a name on huggingface.co such as "
            "timm/resnet50.a1_in1k."
        )
    return name


def _download(name: str, file: str) -> Path:
    try:
        return download_hub_file(name, file)
    except ConnectionError as error:
        raise UserError(
            f"model.weights: cannot download {name} from huggingface.co ({error}). Check the name and the "
            "connection, or fetch its model.safetensors elsewhere and pass --set model.weights=FILE."
        ) from None


def read_input_settings(config: ModelConfig) -> dict[str, tuple[float, ...]]:
    """`model.mean` and `model.std` as timm's config.json states them for the weights. Empty where there is none."""
    source, path = _resolve_source(config), None
    if isinstance(source, Path):
        path = source.with_name("config.json") if source.name == "model.safetensors" else None
    else:
        _download(source, "model.safetensors")  # Report missing weights before a missing config.
        with suppress(UserError):
            path = _download(source, "config.json")
    content = read_json(path) if path and path.is_file() else None
    if not (isinstance(content, dict) and "pretrained_cfg" in content):
        logger.info(
            f"Weights:  {source} comes without timm's pretrained_cfg, so model.mean and model.std stay as they are."
        )
        return {}
    try:
        declared = content["pretrained_cfg"]
        return {
            f"model.{key}": tuple(round(255 * float(value), 4) for value in declared[key]) for key in ("mean", "std")
        }
    except KeyError, TypeError, ValueError:
        raise UserError(
            f"{path} does not state the mean and std of the weights, as timm's does under pretrained_cfg. Set "
            "model.mean and model.std, on the scale of 0 to 255."
        ) from None


def _convert_torch_layout(value: np.ndarray, expected_shape: tuple[int, ...]) -> np.ndarray:
    """PyTorch's kernel [O,I,H,W] or matrix [O,I] -> [H,W,I,O] or [I,O]. A matrix also loads into a 1 x 1 kernel."""
    if value.ndim == 2 and len(expected_shape) == 4:
        value = value[..., None, None]
    if value.ndim == 4:
        depthwise = value.shape[1] == 1 and expected_shape[-1:] == (1,)
        value = value.transpose((2, 3, 0, 1) if depthwise else (2, 3, 1, 0))
    return (value.T if value.ndim == 2 else value).astype(np.float32)


def adapt_input_kernel(network: Network, weights: dict[str, np.ndarray]) -> None:
    """Adapt the first kernel in `weights` from RGB to the network's channels as timm does: repeated and rescaled."""
    name = next(name for name, shape in get_weight_shapes(network).items() if len(shape) == 4)
    channels = network.config.input.channels
    if name in weights and weights[name].shape[2:3] == (3,) and channels != 3:
        weights[name] = weights[name][:, :, np.arange(channels) % 3] * np.float32(3 / channels)


def _normalize_filters(weights: dict[str, np.ndarray], kernel: str, norm: str, epsilon: float) -> None:
    """Move each filter's length into the batch norm after it, which leaves the features unchanged.

    An update changes a long filter less. timm's are about ten times as long as those that published learning rates
    were tuned for, and would hardly learn.
    """
    depthwise = weights[kernel].shape[-1] == 1
    lengths = np.sqrt(np.square(weights[kernel], dtype=np.float64).sum((0, 1, 3) if depthwise else (0, 1, 2)))
    factor = 1 / np.maximum(lengths, _MIN_FILTER_LENGTH)
    changed = {kernel: weights[kernel] * (factor[:, None] if depthwise else factor)}
    if (variance := weights.get(f"{norm}.running_var")) is not None:
        changed[f"{norm}.running_mean"] = weights[f"{norm}.running_mean"] * factor
        changed[f"{norm}.running_var"] = variance * factor**2
        epsilon_correction = np.sqrt((variance + epsilon / factor**2) / (variance + epsilon))
        changed[f"{norm}.weight"] = weights[f"{norm}.weight"] * epsilon_correction
    weights.update({name: value.astype(np.float32) for name, value in changed.items()})


def _get_omitted_tensors(network: Network) -> set[str]:
    """The names of the tensors in the stages after `model.stages`."""
    if network.config.model.stages == 5:
        return set()
    parameters = Parameters(0)
    build_backbone(parameters, network.config.updated({"model.stages": 5}))
    return parameters.variables.keys() - network.parameters.variables.keys()


def load_backbone(network: Network, config: ModelConfig) -> None:
    """Load `config.weights`. If any tensor does not match, none is loaded."""
    source, omitted = _resolve_source(config), _get_omitted_tensors(network)
    path = source if isinstance(source, Path) else _download(source, "model.safetensors")
    expected = {name: shape for name, shape in get_weight_shapes(network).items() if name.startswith(BACKBONE_PREFIX)}
    ignored_prefixes = get_backbone(config.backbone).ignored_prefixes
    weights = {
        BACKBONE_PREFIX + name: _convert_torch_layout(value, expected.get(BACKBONE_PREFIX + name, ()))
        for name, value in read_weights(path).items()
        if not (name.startswith(ignored_prefixes) or name.endswith(".num_batches_tracked"))
        and BACKBONE_PREFIX + name not in omitted
        and not (config.backbone_norm == "group" and ".running_" in name and BACKBONE_PREFIX + name not in expected)
    }
    adapt_input_kernel(network, weights)
    message = f"{config.weights} does not hold timm's weights for {config.backbone}: set model.weights to match."
    check_weights(expected, weights, message)
    for kernel, (norm, epsilon) in network.parameters.following_norms.items():
        # A layer norm mixes the channels, so it cannot compensate for a factor on each.
        if kernel in weights and (config.backbone_norm == "group" or f"{norm}.running_var" in weights):
            _normalize_filters(weights, kernel, norm, epsilon)
    assign_weights(network, weights)
