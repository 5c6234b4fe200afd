"""A stored model: `model.json` and `weights.safetensors`. Neither can hold code. Only `load_model` needs TensorFlow."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors
import safetensors.numpy

from rretina._errors import UserError
from rretina._files import get_cache_directory, hold_lock, write_file, write_json
from rretina._messages import did_you_mean
from rretina.config import Config
from rretina.model.download import download_checkpoint
from rretina.model.importers.checkpoint import read_checkpoint
from rretina.model.json_file import read_json
from rretina.model.published import PUBLISHED
from rretina.model.registry import get_backbone

if TYPE_CHECKING:
    from rretina.model.network import Network

FORMAT_VERSION = 1
_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"

Weights = Mapping[str, np.ndarray]
Model = str | os.PathLike[str]  # A run directory, a model directory or a published name.


def check_weights(expected: Mapping[str, tuple[int, ...]], weights: Weights, message: str) -> None:
    """Raise `message`, with the differences, unless `weights` are finite and have exactly the expected shapes."""
    shared = [name for name in expected if name in weights]
    problems = {
        "missing": [name for name in expected if name not in weights],
        "unexpected": [name for name in weights if name not in expected],
        "of another shape": [name for name in shared if weights[name].shape != expected[name]],
        "not finite": [name for name in shared if not np.isfinite(weights[name]).all()],
    }
    summaries = [f"{len(names)} {kind} (such as {names[0]})" for kind, names in problems.items() if names]
    if summaries:
        raise UserError(f"{message} Tensors: {'; '.join(summaries)}.")


def assign_weights(network: Network, weights: Weights) -> None:
    for name, value in weights.items():
        network.parameters.variables[name].assign(value)


def get_weight_shapes(network: Network) -> dict[str, tuple[int, ...]]:
    return {name: tuple(variable.shape) for name, variable in network.parameters.variables.items()}


def read_weights(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is not a readable safetensors file: {error}") from None


def model_files(directory: Path) -> tuple[Path, Path]:
    return directory / _DESCRIPTION, directory / _WEIGHTS


def save_model(directory: Path, config: Config, weights: Weights) -> None:
    """The description is written last, so a directory that has one is whole."""
    directory.mkdir(parents=True, exist_ok=True)
    write_file(directory / _WEIGHTS, safetensors.numpy.save(dict(weights)), durable=True)
    description = {"format_version": FORMAT_VERSION, "classes": config.data.classes, "config": config.model_dump()}
    write_json(directory / _DESCRIPTION, description, durable=True)


def _is_complete(directory: Path) -> bool:
    return all(path.is_file() for path in model_files(directory))


def _download_model(name: str, directory: Path) -> None:
    partial = directory.with_name(f".{directory.name}.partial")
    message = f"Waiting for another process that is downloading {name} ..."
    with hold_lock(directory.with_name(f".{directory.name}.lock"), message, wait=True):
        if _is_complete(directory):  # Another process fetched it meanwhile.
            return
        try:
            checkpoint = download_checkpoint(name, partial)
            description, weights = read_checkpoint(checkpoint, known=PUBLISHED[name].describe())
            save_model(directory, description.config.updated({"name": name}), weights)
        finally:
            partial.unlink(missing_ok=True)


def _get_cached_directory(name: str) -> Path:
    """The published model's directory in the cache. The first use downloads and converts it."""
    directory = get_cache_directory() / "models" / f"{name}-{PUBLISHED[name].sha256[:8]}"
    try:
        if not _is_complete(directory):
            _download_model(name, directory)
    except OSError as error:
        raise UserError(
            f"Cannot keep {name} in {directory.parent}: {error.strerror}. Set RRETINA_CACHE to another directory."
        ) from None
    return directory


def find_model(model: Model) -> Path:
    """The model directory for `model`: itself, the `model/` of a run directory, or a published model's in the cache.

    An existing path takes precedence over a published name.
    """
    path, name = Path(model), os.fspath(model)
    if name in PUBLISHED and not path.exists():
        return _get_cached_directory(name)
    for directory in path, path / "model":
        if (directory / _DESCRIPTION).is_file():
            return directory
    if path.suffix in (".pth", ".pt") and path.is_file():
        raise UserError(f"{model} is a PyTorch checkpoint. Make a model directory of it with `rretina import`.")
    suggestion = "" if path.exists() else did_you_mean(name, PUBLISHED)
    raise UserError(
        f"No trained model in {model}: expected {path / 'model' / _DESCRIPTION}. Name a directory that `rretina train` "
        f"or `rretina import` wrote, or one of `rretina models`.{suggestion}"
    )


def read_config(model: Model) -> Config:
    path = find_model(model) / _DESCRIPTION
    try:
        description = read_json(path)
        if not isinstance(version := description["format_version"], int | float):
            raise UserError("its format_version is not a number")
        if version > FORMAT_VERSION:
            raise UserError(f"its format version {version} needs a newer rretina")
        return Config(**description["config"]).updated({"data.classes": tuple(description["classes"])})
    except (ValueError, KeyError, TypeError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else " ".join(str(error).splitlines()[:3])
        raise UserError(f"Cannot load {path}: {cause}") from None


def read_model(model: Model) -> tuple[Config, dict[str, np.ndarray]]:
    directory = find_model(model)
    return read_config(directory), read_weights(directory / _WEIGHTS)


def load_model(model: Model) -> tuple[Network, Config]:
    config, weights = read_model(model)
    from rretina.model.network import build_network

    get_backbone(config.model.backbone)  # An unregistered backbone is not a mismatch of the weights.
    message = f"The weights in {model} do not fit its {_DESCRIPTION}."
    try:
        network = build_network(config, weights)
    except UserError as error:
        raise UserError(f"{message} {error}") from None
    check_weights(get_weight_shapes(network), weights, message)
    return network, config
