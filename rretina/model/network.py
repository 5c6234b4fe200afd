"""The contract of a detector. Training, the runtimes and the exports use nothing else of it."""

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rretina.config import Config, flat_settings, get_provenance
from rretina.model.backbone import build_backbone
from rretina.model.coders import BoxCoder
from rretina.model.head import HeadOutputs
from rretina.model.heading import decode_headings
from rretina.model.layers import Parameters, normalize
from rretina.model.losses import BOX_LOSS, CLASS_LOSS, HEADING_LOSS, LossSums, compute_detection_losses
from rretina.targets.anchors import make_anchors
from rretina.targets.sparse import AnchorTargets

# These select how the weights are initialized and trained, not which function they compute.
_TRAINING_KEYS = "model.weights", "model.frozen_stages", "model.backbone_norm"


class Network(tf.Module):
    """A subclass builds its neck and head in `build_layers`, and runs them in `compute_outputs`."""

    coder: BoxCoder

    def __init__(self, parameters: Parameters, config: Config) -> None:
        super().__init__()
        self.parameters, self.config = parameters, config
        self.class_count, self.has_headings = len(config.data.classes or ()), any(config.data.has_heading)
        self.backbone = build_backbone(parameters, config)
        self.build_layers(parameters, config)
        self._tracked_variables = list(parameters.variables.values())  # A SavedModel finds them through this list.

    def build_layers(self, parameters: Parameters, config: Config) -> None:
        """Set `coder`, and create the remaining variables. Output layers are named as head.py specifies."""
        raise NotImplementedError

    def compute_outputs(self, features: Mapping[int, tf.Tensor], training: bool) -> HeadOutputs:
        """The backbone's features [B,H,W,C] by stride -> outputs in the order of the priors."""
        raise NotImplementedError

    def __call__(self, images: tf.Tensor, training: bool = False, precision: str = "float32") -> HeadOutputs:
        """From uint8 images [B,H,W,channels]. `precision` is that of the convolutions."""
        x = tf.cast(normalize(images, self.config.input.mean, self.config.input.std), precision)
        return self.compute_outputs(self.backbone(x, training), training)

    def get_priors(self, size: int) -> np.ndarray:
        """float32 [A,5] for a `size` x `size` input. They are the grid of the anchor-target layer."""
        return make_anchors(self.config, size)

    @property
    def loss_names(self) -> tuple[str, ...]:
        """The keys of `LossSums.sums`. The logs count a term named "a/b" as part of the loss "a"."""
        return CLASS_LOSS, BOX_LOSS, *([HEADING_LOSS] if self.has_headings else [])

    def compute_losses(self, outputs: HeadOutputs, targets: AnchorTargets, priors: tf.Tensor) -> LossSums:
        """Sums over the samples, each independent of the others, for priors [A,5] and targets [B,P]."""
        return compute_detection_losses(outputs, targets, priors, self.config, self.coder)

    def decode_predictions(self, outputs: HeadOutputs, priors: tf.Tensor) -> dict[str, tf.Tensor]:
        """Any rows [B,K] of the outputs and their priors [...,K,5] -> `boxes` [B,K,5], `scores` and any `headings`.

        A score is the sigmoid of its logit, since the runtimes select candidates by logit.
        """
        boxes = self.coder.decode(outputs.deltas, priors)
        headings = {} if outputs.headings is None else {"headings": decode_headings(outputs.headings, boxes)}
        return {"boxes": boxes, "scores": tf.sigmoid(outputs.logits), **headings}

    @classmethod
    def get_inherited_settings(cls, config: Config, source: Config) -> dict[str, Any]:
        """The settings that fine-tuning takes from `source`, a model of this detector: by default, its architecture."""
        excluded = get_provenance(config).overridden_keys.union(_TRAINING_KEYS)
        settings = flat_settings(source)
        keys = [key for key in settings if key.startswith(("model.", "anchors.")) and key not in excluded]
        return {key: settings[key] for key in keys} | get_inherited_norm(config, source)

    @classmethod
    def get_layer_dependencies(cls, config: Config, source: Config) -> Mapping[str, tuple[str, ...]] | None:
        """For tensor name prefixes, the settings that must equal those of `source` for the tensors to load.

        None requires every tensor of `source` to fit.
        """
        return None


def get_inherited_norm(config: Config, source: Config) -> dict[str, Any]:
    """Frozen and live batch norm share their tensors. Group norm does not, so `source` decides between the two."""
    if (config.model.backbone_norm == "group") == (source.model.backbone_norm == "group"):
        return {}
    return {"model.backbone_norm": source.model.backbone_norm, "model.weights": source.model.weights} | (
        {} if source.model.weights else {"model.frozen_stages": 0}
    )


def get_network_class(config: Config) -> type[Network]:
    return importlib.import_module(f"rretina.model.detectors.{config.model.detector}").NETWORK_CLASS


def build_network(config: Config, weights: Mapping[str, np.ndarray] | None = None) -> Network:
    """The network that `config` describes, with stored `weights` or else seeded initial values."""
    if config.data.classes is None:
        raise ValueError("data.classes must be set before the network is built.")
    return get_network_class(config)(Parameters(config.train.seed, weights), config)
