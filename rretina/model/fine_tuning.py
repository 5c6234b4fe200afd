"""Starting from a trained model: which of its settings a run inherits, and which of its weights load."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina._log import logger
from rretina._messages import some_of
from rretina._names import class_key
from rretina.config import Config, flat_settings
from rretina.model.head import CLASS_OUTPUT, HEADING_OUTPUT
from rretina.model.network import Network, get_network_class
from rretina.model.pretrained import adapt_input_kernel
from rretina.model.store import Weights, assign_weights, check_weights, read_model

_IDENTITY_KEYS = "model.detector", "model.backbone", "model.backbone_width"


def get_inherited_settings(config: Config, source: Config) -> dict[str, Any]:
    """The changes to `config` that keep the weights of `source`, the model to start from, valid."""
    current, inherited = flat_settings(config), get_network_class(source).get_inherited_settings(config, source)
    _check_identity(current | inherited, source)
    return {key: value for key, value in inherited.items() if value != current[key]}


def _check_identity(settings: Mapping[str, Any], source: Config) -> None:
    old = flat_settings(source)
    if mismatches := [f"{key}={old[key]}" for key in _IDENTITY_KEYS if settings[key] != old[key]]:
        raise UserError(
            f"--init {settings['train.init']} is another kind of model: it has {' and '.join(mismatches)}. Choose a "
            "recipe with these settings, or add them with --set."
        )


def _copy_shared_classes(initial: np.ndarray, stored: np.ndarray, new: list[str], old: list[str]) -> np.ndarray:
    """A kernel or bias [..., anchors * classes] in which the classes of both lists keep their stored values."""
    result = initial.copy()
    for index, name in enumerate(new):
        if name in old:
            result[..., index :: len(new)] = stored[..., old.index(name) :: len(old)]
    return result


def _select_compatible_weights(
    initial: Weights, stored: Weights, dependencies: Mapping[str, tuple[str, ...]], config: Config, source: Config
) -> dict[str, np.ndarray]:
    """The stored tensors whose shape and dependencies are unchanged. Logs the other layers, and the cause."""
    new, old = flat_settings(config), flat_settings(source)
    causes = {prefix: [key for key in keys if new[key] != old[key]] for prefix, keys in dependencies.items()}
    stale_prefixes = tuple(prefix for prefix, keys in causes.items() if keys)
    compatible = {
        name: stored[name]
        for name in initial
        if name in stored and stored[name].shape == initial[name].shape and not name.startswith(stale_prefixes)
    }
    if layers := list(dict.fromkeys(_get_layer_name(name) for name in initial if name not in compatible)):
        keys = list(dict.fromkeys(key for keys in causes.values() for key in keys))
        reason = f", since {config.train.init} has {' '.join(f'{key}={old[key]}' for key in keys)}" if keys else ""
        logger.info(f"Init:     these layers are reinitialized{reason}: {', '.join(layers)}")
    return compatible


def _get_layer_name(tensor_name: str) -> str:
    return ".".join(tensor_name.split(".")[: 3 if tensor_name.startswith("head.") else 2])


def load_for_fine_tuning(network: Network, config: Config, model: str) -> None:
    """Load a trained model. Classes that it shares by name keep their outputs, and the others keep initial values.

    The heading output is added or dropped, and an RGB input kernel is adapted to other bands. Every other tensor must
    fit, unless the detector declares layer dependencies.
    """
    source, stored = read_model(model)
    _check_identity(flat_settings(config), source)
    initial = {name: variable.numpy() for name, variable in network.parameters.variables.items()}
    class_names = config.data.classes or ()
    old, new = [class_key(name) for name in source.data.classes or ()], [class_key(name) for name in class_names]
    class_tensors = [name for name in initial if name.startswith(CLASS_OUTPUT) and name in stored]
    for name in class_tensors:
        if stored[name].shape == (*initial[name].shape[:-1], config.anchors.per_cell * len(old)):
            stored[name] = _copy_shared_classes(initial[name], stored[name], new, old)
    headings = {name: stored.get(name, value) for name, value in initial.items() if name.startswith(HEADING_OUTPUT)}
    if headings.keys() - stored.keys():
        logger.info(f"Init:     {model} has no heading output, so it is initialized.")
    stored = {name: value for name, value in stored.items() if not name.startswith(HEADING_OUTPUT)} | headings
    adapt_input_kernel(network, stored)

    dependencies = network.get_layer_dependencies(config, source)
    if dependencies is not None:
        stored = _select_compatible_weights(initial, stored, dependencies, config, source)
    message = f"--init {model} is another kind of model: use its `model` and `anchors` settings, and as many bands."
    required = initial if dependencies is None else stored
    check_weights({name: initial[name].shape for name in required}, stored, message)
    assign_weights(network, stored)
    added = [name for name in class_names if class_key(name) not in old]
    if added and stored.keys() & class_tensors:
        logger.info(f"Init:     these classes are new, so their outputs are initialized: {some_of(added, 20)}")
