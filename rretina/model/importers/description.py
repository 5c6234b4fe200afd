"""What an importer makes of an original's config, and how that turns a checkpoint's tensors into our weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rretina._errors import UserError
from rretina.config import Config
from rretina.model.importers.torch_file import Tensor

type Shapes = dict[str, tuple[int, ...]]
type Arrays = dict[str, np.ndarray]

TILE_OVERLAP, _CANDIDATE_COUNT = 200, 10_000
NORM_PARTS = "weight", "bias", "running_mean", "running_var"
_MAX_VALUES = 200_000_000  # ResNet-152 with the usual head has 72 million.


@dataclass(frozen=True, kw_only=True)
class Description:
    """A network as our settings. Each detector's subclass adds how the original's tensors differ from ours."""

    config: Config
    weights_key: str  # Where the checkpoint keeps its tensors.
    resized_to: Sequence[int]  # The original fits each image into this size.
    bgr: bool = False

    def get_shapes(self) -> Shapes:
        """The original's tensors, by its names and in PyTorch's order of axes."""
        raise NotImplementedError

    def convert(self, tensors: Arrays) -> Arrays:
        """The tensors of `get_shapes`, with kernels as [H,W,I,O] -> our weights, the input kernel first."""
        raise NotImplementedError

    def count_values(self) -> int:
        return sum(map(math.prod, self.get_shapes().values()))

    def read_weights(self, checkpoint: Any) -> Arrays:
        """Our weights, from the content of a checkpoint. Every tensor in it must be used."""
        tensors, shapes = _get_tensors(checkpoint, self.weights_key), self.get_shapes()
        if self.count_values() > _MAX_VALUES:
            raise UserError(f"its network has more than the limit of {_MAX_VALUES:,} weights")
        arrays = {name: _read_tensor(tensors, name, shape) for name, shape in shapes.items()}
        if unused := sorted(tensors.keys() - shapes.keys()):
            raise UserError(f"it has a layer that rretina does not reproduce: {unused[0][:80]}")
        with np.errstate(all="ignore"):
            weights = {name: np.ascontiguousarray(value, np.float32) for name, value in self.convert(arrays).items()}
        if overflows := [name for name, value in weights.items() if not np.isfinite(value).all()]:
            raise UserError(f"its scale factors make {overflows[0]} overflow")
        if self.bgr:
            input_kernel = next(iter(weights))
            weights[input_kernel] = weights[input_kernel][:, :, ::-1].copy()
        return weights


def _get_tensors(checkpoint: Any, key: str) -> dict[str, Tensor]:
    state = checkpoint.get(key, checkpoint) if isinstance(checkpoint, dict) else None
    if not isinstance(state, dict):
        raise UserError(f"it has no {key}")
    return {
        name.removeprefix("module."): tensor  # Training on several GPUs adds the prefix.
        for name, tensor in state.items()
        # mmcv's EMA hook keeps the weights that are not in use as ema_*.
        if isinstance(tensor, Tensor) and not name.endswith(".num_batches_tracked") and not name.startswith("ema_")
    }


def _read_tensor(tensors: dict[str, Tensor], name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name not in tensors:
        raise UserError(f"it has no tensor {name}, which its config calls for")
    if tensors[name].shape != shape:
        actual_shape = list(tensors[name].shape)
        raise UserError(
            f"its tensor {name} has the shape {actual_shape}, but its config and classes call for {list(shape)}"
        )
    value = tensors[name].read()
    if not np.isfinite(value).all():
        raise UserError(f"its tensor {name} is not finite, so its training had diverged")
    return value.transpose(2, 3, 1, 0) if value.ndim == 4 else value


def resolve_class_names(given: Sequence[str] | None, stored: Any, count: int | None) -> tuple[str, ...]:
    """The user's names, or else those in the checkpoint. `count` is how many the config says that there are."""
    names = given or ([stored] if isinstance(stored, str) else stored)  # `("ship")` is a common slip for a tuple.
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise UserError("it does not name its classes. List them in their order with --classes")
    if count not in (None, len(names)):
        raise UserError(f"it has outputs for {count} classes, but {len(names)} names. List them with --classes")
    return tuple(names)


def make_prediction_settings(side: int, score: float, nms_iou: float, overlap: int = TILE_OVERLAP) -> dict[str, Any]:
    return {
        "data.tile_size": side,
        "data.tile_overlap": min(overlap, side // 2),
        "predict.score": score,
        "predict.nms_iou": nms_iou,
        "predict.merge_iou": nms_iou,
        "predict.candidates": _CANDIDATE_COUNT,
    }
