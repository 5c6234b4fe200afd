"""The backbones and box losses that a config can name. Registering one does not import TensorFlow."""

import importlib
import importlib.metadata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rretina._errors import UserError
from rretina._log import logger
from rretina._messages import did_you_mean
from rretina.config import BUILT_IN_BACKBONES, BUILT_IN_BOX_LOSSES

_PLUGIN_GROUP = "rretina.plugins"


class BackboneEntry(NamedTuple):
    """The arguments of `register_backbone`."""

    build: Callable[..., Any]
    weights: str | None
    ignored_prefixes: tuple[str, ...]


_BACKBONES: dict[str, BackboneEntry] = {}
_BOX_LOSSES: dict[str, Callable[..., Any]] = {}


def register_box_loss[F: Callable[..., Any]](name: str) -> Callable[[F], F]:
    """A decorator that makes a function available as `loss.box=name`.

    The function maps predicted boxes [P,5] and target boxes [P,5] to losses [P], in TensorFlow ops. A box is cx, cy,
    w, h in pixels and an angle in radians.

    Example:
        >>> @rretina.register_box_loss("centre")
        ... def compute_centre_loss(predicted_boxes, target_boxes):
        ...     return tf.reduce_sum(tf.abs(predicted_boxes - target_boxes)[:, :2], axis=1) / target_boxes[:, 2]
    """
    return _make_decorator("register_box_loss", name, BUILT_IN_BOX_LOSSES, _BOX_LOSSES, lambda function: function)


def register_backbone[F: Callable[..., Any]](
    name: str, *, weights: str | None = None, ignored_prefixes: Sequence[str] = ()
) -> Callable[[F], F]:
    """A decorator that makes a class available as `model.backbone=name`.

    The class is built with `(parameters, config, input_channels)`. An instance has `channels`, a dict by stride, and
    maps `(images, training)` to a dict of features by stride. docs/extending.md has the contract.

    Args:
        name: The value of `model.backbone`.
        weights: The default pretrained weights: a name on huggingface.co, or a safetensors file.
        ignored_prefixes: The prefixes of the tensors in that file that are not part of the backbone.

    Example:
        >>> rretina.register_backbone("plain")(PlainBackbone)
    """
    prefixes = (ignored_prefixes,) if isinstance(ignored_prefixes, str) else tuple(ignored_prefixes)
    return _make_decorator(
        "register_backbone", name, BUILT_IN_BACKBONES, _BACKBONES, lambda build: BackboneEntry(build, weights, prefixes)
    )


def _make_decorator[E](
    decorator_name: str, name: str, built_in_names: Iterable[str], registry: dict[str, E], make_entry: Callable[..., E]
) -> Callable[[Any], Any]:
    if not (isinstance(name, str) and name):
        raise UserError(f'{decorator_name} takes a name, as in @rretina.{decorator_name}("mine"), but got {name!r}.')

    def register(implementation: Any) -> Any:
        if name in built_in_names and not getattr(implementation, "__module__", "").startswith("rretina."):
            raise UserError(f"{decorator_name}: {name!r} is built in, and cannot be replaced. Choose another name.")
        # A user's name can be registered again, because notebook cells and config files run repeatedly.
        registry[name] = make_entry(implementation)
        return implementation

    return register


def get_backbone(name: str) -> BackboneEntry:
    if name in BUILT_IN_BACKBONES:
        importlib.import_module(f"rretina.model.backbones.{BUILT_IN_BACKBONES[name]}")
    return _get_entry("model.backbone", name, "register_backbone", BUILT_IN_BACKBONES, _BACKBONES)


def get_box_loss(name: str) -> Callable[..., Any]:
    """The built-in ones are registered by losses.py, which is the caller."""
    return _get_entry("loss.box", name, "register_box_loss", BUILT_IN_BOX_LOSSES, _BOX_LOSSES)


def _get_entry[E](
    key: str, name: str, decorator_name: str, built_in_names: Iterable[str], registry: Mapping[str, E]
) -> E:
    if name not in registry:
        _import_plugins()
    if name not in registry:
        choices = list(dict.fromkeys([*built_in_names, *registry]))
        raise UserError(
            f"{key}={name!r} is not registered.{did_you_mean(name, choices)} The choices are {', '.join(choices)}. To "
            f"add it, run @rretina.{decorator_name}({name!r}) first, or install the package that does so through the "
            f"{_PLUGIN_GROUP} entry point."
        )
    return registry[name]


def _import_plugins() -> None:
    for entry_point in importlib.metadata.entry_points(group=_PLUGIN_GROUP):
        try:
            entry_point.load()
        except Exception as error:  # One broken plugin must not disable the others.
            logger.warning(f"Cannot import the plugin {entry_point.value}: {type(error).__name__}: {error}")
