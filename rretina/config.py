"""Typed, validated settings. docs/configs.md describes every key."""

import json
import os
import reprlib
import runpy
import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from rretina._errors import UserError
from rretina._messages import did_you_mean
from rretina._names import class_key

__all__ = ["DOTA_CLASSES", "Config", "load_config"]

DOTA_CLASSES = (
    "plane",
    "baseball-diamond",
    "bridge",
    "ground-track-field",
    "small-vehicle",
    "large-vehicle",
    "ship",
    "tennis-court",
    "basketball-court",
    "storage-tank",
    "soccer-ball-field",
    "roundabout",
    "harbor",
    "swimming-pool",
    "helicopter",
)

# The stem's channels, which each stage doubles, and the block count of each stage.
CSPNEXT_SIZES = {
    "cspnext_tiny": (24, (1, 1, 1, 1)),
    "cspnext_s": (32, (1, 2, 2, 1)),
    "cspnext_m": (48, (2, 4, 4, 2)),
    "cspnext_l": (64, (3, 6, 6, 3)),
    "cspnext_x": (80, (4, 8, 8, 4)),
}
# Each built-in backbone, with its module in model/backbones/. Users register others, so any name is valid here.
BUILT_IN_BACKBONES = {
    **dict.fromkeys(("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"), "resnet"),
    "mobilenetv2": "mobilenet",
    **{name + variant: "cspnext" for variant in ("", "_od") for name in CSPNEXT_SIZES},
    "convnext_tiny": "convnext",
}
BUILT_IN_BOX_LOSSES = "kld", "iou", "smooth_l1"

MIN_SCALE, _MAX_SCALE = 0.001, 100

_Name = Annotated[str, Field(min_length=1, max_length=100)]
_Count = Annotated[int, Field(gt=0)]
# The limits on sizes are far past any use. They keep a stray or hostile value from taking all memory.
_Side = Annotated[int, Field(ge=32, le=16384)]
_Channels = Annotated[int, Field(gt=0, le=4096)]
_MAX_ANCHORS_PER_CELL = 1024
_MAX_BANDS = 512
_MAX_ERRORS = 20
_Positive = Annotated[float, Field(gt=0)]
_NonNegative = Annotated[float, Field(ge=0)]
_Fraction = Annotated[float, Field(ge=0, le=1)]
_Byte = Annotated[int, Field(ge=0, le=255)]
_Positives = Annotated[tuple[_Positive, ...], Field(min_length=1)]
_Reductions = Annotated[tuple[Annotated[float, Field(ge=0.01, lt=1)], ...], Field(max_length=10)]


def check_scales(scales: Sequence[float]) -> None:
    """The one rule for the factors by which scenes are resized, in cropping, training and prediction."""
    if not scales or len(set(scales)) < len(scales) or not all(MIN_SCALE <= scale <= _MAX_SCALE for scale in scales):
        raise UserError(
            f"Scales are distinct factors from {MIN_SCALE} to {_MAX_SCALE}, such as 0.5 for half the size, "
            f"but they are {list(scales)}."
        )


def parse_pairs(texts: Iterable[str]) -> dict[str, str]:
    """Read `NAME=VALUE` texts, as `--rename` and the settings that hold a dict take them."""
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name or not value:
            raise UserError(f"Expected NAME=VALUE, but got {text!r}.")
        if pairs.setdefault(name, value) != value:
            raise UserError(f"{name!r} is given both {pairs[name]!r} and {value!r}.")
    return pairs


class Radiometry(NamedTuple):
    """How an image's bands and values become 8-bit channels. `bands` count from 1.

    `value_range` holds the values that become 0 and 255. Without it, they are the `stretch` percentiles of the scene.
    """

    bands: tuple[int, ...] | None = None
    stretch: tuple[float, float] = (2.0, 98.0)
    value_range: tuple[float, float] | None = None

    @property
    def channels(self) -> int:
        """One band is repeated as red, green and blue. Any other number of bands is a channel each."""
        return len(self.bands) if self.bands and len(self.bands) > 1 else 3

    def for_pictures(self) -> Radiometry:
        """Pictures are RGB: the first three of more bands, or the first of two in grey."""
        return self._replace(bands=self.bands and self.bands[: 1 if len(self.bands) == 2 else 3])


class InputSpec(NamedTuple):
    """What a network takes. `mean`, `std` and `pad_value` have a number for each channel, on the scale of 0 to 255."""

    radiometry: Radiometry
    gsd: float | None  # Metres a pixel.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    pad_value: tuple[int, ...]

    @property
    def channels(self) -> int:
        return self.radiometry.channels


@dataclass(frozen=True)
class ConfigProvenance:
    """Where a config's values came from: a built-in recipe, and the keys that the user set on top of it.

    It takes no part in comparing configs.
    """

    recipe: str | None = field(default=None, compare=False)
    overridden_keys: frozenset[str] = field(default=frozenset(), compare=False)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _parse_text(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept what `--set` gives: `0.5` or `ship,plane` for a tuple, and None where "none" is a choice."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        if value is None and "none" in get_args(annotation):
            return "none"
        if "dict[" in str(annotation) and isinstance(value, str):
            return parse_pairs(value.split(","))
        if "tuple[" not in str(annotation):
            return os.fspath(value) if isinstance(value, Path) else value
        if isinstance(value, str):
            parts = value.strip().removeprefix("[").removesuffix("]")
            parts = parts[1:-1] if parts.startswith("(") and parts.endswith(")") else parts
            return tuple(part.strip(" '\"") for part in parts.removesuffix(",").split(","))
        return (value,) if isinstance(value, int | float) else value


class DataConfig(_Section):
    root: str = "data/DOTA"
    classes: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    heading_classes: tuple[str, ...] | None = None
    skip_other_classes: bool = False
    label_format: str | None = None
    box_format: Literal["xywhr", "xywhd", "detectron2", "odtk"] | None = None
    encoding: str | None = None
    labels: str | None = None
    rename: dict[str, str] | None = None
    ignore_classes: tuple[str, ...] | None = None
    train_split: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    val_split: str = "auto"
    cache: str | None = None
    tile_size: _Side = 800
    tile_overlap: Annotated[int, Field(ge=0)] = 200
    tile_format: Literal["png", "jpeg"] = "png"
    scales: Annotated[_Positives, Field(max_length=100)] = (1.0,)
    pyramid: _Reductions | None = None
    bands: Annotated[tuple[_Count, ...], Field(min_length=1, max_length=_MAX_BANDS)] | None = None
    stretch: tuple[float, float] = (2.0, 98.0)
    value_range: tuple[float, float] | None = None
    gsd: _Positive | None = None
    gsd_range: tuple[_Positive, _Positive] | None = None
    min_visible: _Fraction = 0.7
    train_difficult: bool = True
    empty_share: _Fraction = 0.1

    @field_validator("val_split", mode="before")
    @classmethod
    def _split_as_text(cls, value: Any) -> str:
        return "none" if value is None else str(value)

    @model_validator(mode="after")
    def _check_consistency(self) -> DataConfig:
        if self.tile_overlap >= self.tile_size:
            raise ValueError(f"tile_overlap ({self.tile_overlap}) must be below tile_size ({self.tile_size})")
        if self.classes and (len(set(self.classes)) < len(self.classes) or not all(self.classes)):
            raise ValueError("classes must be distinct, non-empty names")
        if not 0 <= self.stretch[0] < self.stretch[1] <= 100:
            raise ValueError("stretch must be two rising percentiles between 0 and 100")
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("value_range must be two rising values")
        if self.gsd_range and self.gsd_range[0] > self.gsd_range[1]:
            raise ValueError("gsd_range must be (finest, coarsest)")
        check_scales(self.scales)
        return self

    @property
    def radiometry(self) -> Radiometry:
        return Radiometry(self.bands, self.stretch, self.value_range)

    def with_heading(self, classes: Iterable[str]) -> tuple[str, ...]:
        """Those of `classes` that `heading_classes` names. A recipe may name others, which the data lacks."""
        keys = set(map(class_key, self.heading_classes or ()))
        return tuple(name for name in classes if class_key(name) in keys)

    @property
    def has_heading(self) -> tuple[bool, ...]:
        """For each of `classes`, whether it has a front."""
        selected = set(self.with_heading(self.classes or ()))
        return tuple(name in selected for name in self.classes or ())


class ModelConfig(_Section):
    detector: Literal["retinanet", "rtmdet"] = "retinanet"  # A module in model/detectors/.
    backbone: _Name = "resnet50"
    weights: str | None = "imagenet"
    backbone_width: Annotated[float, Field(gt=0, le=8)] = 1.0
    backbone_norm: Literal["frozen", "batch", "group"] = "frozen"
    stages: Annotated[int, Field(ge=3, le=5)] = 5
    frozen_stages: Annotated[int, Field(ge=0, le=5)] = 2
    min_level: Annotated[int, Field(ge=2, le=5)] = 3
    max_level: Annotated[int, Field(ge=2, le=7)] = 7
    fpn_channels: _Channels = 256
    fpn_depth: Annotated[int, Field(ge=1, le=64)] = 1
    fpn_extra_input: Literal["pyramid", "backbone"] = "pyramid"
    fpn_extra_relu: bool = True
    head_channels: _Channels = 256
    head_depth: Annotated[int, Field(ge=0, le=64)] = 4
    head_norm: Literal["group", "layer", "none"] = "group"
    box_coder: Literal["continuous", "xywha", "distances", "log_distances"] = "continuous"
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[_Positive, ...] = (58.395, 57.12, 57.375)
    pad_value: tuple[_Byte, ...] | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> ModelConfig:
        if self.min_level > self.max_level:
            raise ValueError(f"min_level ({self.min_level}) must not be above max_level ({self.max_level})")
        if self.min_level > self.stages:
            raise ValueError(f"min_level ({self.min_level}) must not be above stages ({self.stages})")
        if self.weights is None and self.frozen_stages:
            raise ValueError("frozen stages would stay random without weights: set frozen_stages=0")
        if self.weights is None and self.backbone_norm == "frozen":
            raise ValueError("frozen batch norm has no statistics without weights: set backbone_norm to group or batch")
        return self

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(2**level for level in range(self.min_level, self.max_level + 1))

    def scale_channels(self, channels: int) -> int:
        """A backbone layer's channels at `backbone_width`, as a multiple of 8."""
        return max(8, round(channels * self.backbone_width / 8) * 8)


class AnchorConfig(_Section):
    size: _Positive = 4.0
    scales: _Positives = (1.0,)
    ratios: _Positives = (1.0,)
    angles: Annotated[tuple[float, ...], Field(min_length=1)] = (0.0,)
    offset: _Fraction = 0.5

    @model_validator(mode="after")
    def _check_consistency(self) -> AnchorConfig:
        if self.per_cell > _MAX_ANCHORS_PER_CELL:
            raise ValueError(f"{self.per_cell:,} anchors a cell are more than the limit of {_MAX_ANCHORS_PER_CELL:,}")
        return self

    @property
    def per_cell(self) -> int:
        return len(self.scales) * len(self.ratios) * len(self.angles)


class AssignerConfig(_Section):
    method: Literal["atss", "max_iou", "task_aligned"] = "atss"
    positive_iou: Annotated[float, Field(gt=0, le=1)] = 0.5
    negative_iou: Annotated[float, Field(gt=0, le=1)] = 0.4
    candidates: _Count = 9
    top_k: _Count = 13
    score_power: Annotated[float, Field(ge=0, le=100)] = 1.0
    iou_power: Annotated[float, Field(ge=0, le=100)] = 6.0

    @model_validator(mode="after")
    def _check_consistency(self) -> AssignerConfig:
        if self.negative_iou > self.positive_iou:
            raise ValueError(f"negative_iou ({self.negative_iou}) must not be above positive_iou ({self.positive_iou})")
        return self


class LossConfig(_Section):
    classes: Literal["focal", "quality"] = "focal"
    focal_alpha: _Fraction = 0.25
    focal_gamma: _NonNegative = 2.0
    crowd_discount: _Fraction = 0.0
    box: _Name = "kld"
    box_weight: _NonNegative = 2.0
    shape_weight: _NonNegative = 0.5
    angle_weight: _NonNegative = 0.2
    heading_weight: _NonNegative = 0.25


class AugmentConfig(_Section):
    flip: bool = True
    rotate: _Fraction = 0.5
    scale: tuple[_Positive, _Positive] = (0.8, 1.25)
    colour: Annotated[float, Field(ge=0, lt=1)] = 0.2
    object_crops: _Fraction = 0.0
    class_balance: _Fraction = 0.5
    whole_objects: bool = False

    @model_validator(mode="after")
    def _check_consistency(self) -> AugmentConfig:
        if self.scale[0] > self.scale[1]:
            raise ValueError("scale must be (smallest, largest)")
        return self


class TrainConfig(_Section):
    batch_size: _Count = 8
    accumulate: _Count = 1
    crop_size: _Side | None = None
    epochs: _Positive = 36
    max_minutes: _Positive | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    init: str | None = None
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    learning_rate: _Positive = 1e-4
    reference_batch: _Count = 2
    backbone_rate: _Positive = 1.0
    weight_decay: _NonNegative = 0.05
    warmup_epochs: _NonNegative = 0.2
    clip_norm: _Positive = 35.0
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0.9998
    precision: Literal["auto", "float32", "float16", "bfloat16"] = "float32"
    recompute: bool = False
    xla: bool | None = None
    communication: Literal["auto", "nccl", "ring"] = "auto"
    log_every: _Count = 20
    checkpoint_minutes: _Positive = 10.0
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3
    validate_epochs: Annotated[int, Field(ge=0)] = 4


class PredictConfig(_Section):
    score: _Fraction = 0.05
    class_scores: dict[str, _Fraction] | None = None
    candidates: Annotated[int, Field(gt=0, le=10_000_000)] = 4000
    multi_label: bool = True
    clip_centres: bool = False
    nms_iou: _Fraction = 0.1
    merge_iou: _Fraction = 0.1
    coarse_scales: _Reductions | None = None
    batch_size: Annotated[int, Field(gt=0, le=4096)] | None = None
    precision: Literal["float32", "float16", "bfloat16"] = "float32"


class Config(_Section):
    """All settings of a run. Each section is given as a dict of the keys that differ from the defaults."""

    name: str = "custom"
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    anchors: AnchorConfig = AnchorConfig()
    assigner: AssignerConfig = AssignerConfig()
    loss: LossConfig = LossConfig()
    augment: AugmentConfig = AugmentConfig()
    train: TrainConfig = TrainConfig()
    predict: PredictConfig = PredictConfig()

    _provenance: ConfigProvenance = ConfigProvenance()

    def __init__(self, **sections: Any) -> None:
        try:
            super().__init__(**sections)
        except ValidationError as error:
            problems = error.errors()[:_MAX_ERRORS]
            # A tuple whose only item is bad is also reported as too short.
            own = [problem for problem in problems if problem["type"] != "too_short" or not problem["input"]]
            raise UserError("\n".join(map(_describe_problem, own or problems))) from None
        given = self.model_dump(exclude_unset=True)
        self._provenance = ConfigProvenance(overridden_keys=frozenset(_flatten(given)))

    @model_validator(mode="after")
    def _check_consistency(self) -> Config:
        if self.train.recompute and self.model.backbone_norm == "batch":
            raise ValueError("train.recompute needs model.backbone_norm to be frozen or group")
        channels = self.data.radiometry.channels
        for key in "mean", "std", "pad_value":
            values = getattr(self.model, key)
            if values is not None and len(values) not in (3, channels):
                raise ValueError(f"model.{key} has {len(values)} values, and data.bands gives {channels} channels")
        return self

    @property
    def input(self) -> InputSpec:
        model, radiometry = self.model, self.data.radiometry

        def per_channel(values: Sequence[Any]) -> tuple[Any, ...]:
            """Three values take turns, as the stem's ImageNet filters do."""
            return tuple(values[channel % len(values)] for channel in range(radiometry.channels))

        pad_value = model.pad_value or tuple(min(max(round(value), 0), 255) for value in model.mean)
        return InputSpec(radiometry, self.data.gsd, *map(per_channel, (model.mean, model.std, pad_value)))

    @property
    def input_size(self) -> int:
        """The side of the square that the network sees in training."""
        return self.train.crop_size or self.data.tile_size

    def updated(self, changes: Mapping[str, Any]) -> Config:
        """A validated copy with new values for dotted keys, such as `{"train.batch_size": 4}`."""
        values = self.model_dump()
        for key, value in changes.items():
            if key not in _KEYS:
                raise UserError(_describe_unknown_key(key))
            section, _, name = key.rpartition(".")
            (values[section] if section else values)[name] = value
        # A recipe's weights belong to its backbone, so another backbone gets its own default.
        recipe_weights = self.model.weights and "model.weights" not in self._provenance.overridden_keys.union(changes)
        if recipe_weights and values["model"]["backbone"] != self.model.backbone:
            values["model"]["weights"] = "imagenet"
        config = Config(**values)
        config._provenance = ConfigProvenance(self._provenance.recipe, self._provenance.overridden_keys.union(changes))
        return config


def get_provenance(config: Config) -> ConfigProvenance:
    return config._provenance


def flat_settings(config: Config) -> dict[str, Any]:
    """Every setting under its dotted key."""
    return _flatten(config.model_dump())


def _flatten(sections: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for section, value in sections.items():
        flat |= (
            {f"{section}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {section: value}
        )
    return flat


_KEYS = tuple(flat_settings(Config()))


def _describe_unknown_key(key: str) -> str:
    same_name = [known for known in _KEYS if known.rpartition(".")[2] == key.rpartition(".")[2]]
    if same_name:
        return f"Unknown setting {key!r}. Did you mean {' or '.join(map(repr, same_name))}?"
    section = key.partition(".")[0]
    hint = did_you_mean(key, [*_KEYS, *(name for name in Config.model_fields if name != section)])
    if not hint and (near := did_you_mean(key, {known.rpartition(".")[2] for known in _KEYS})):
        hint = next(f" Did you mean {known!r}?" for known in _KEYS if repr(known.rpartition(".")[2]) in near)
    return f"Unknown setting {key!r}.{hint or ' docs/configs.md lists the settings.'}"


def _describe_problem(problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"][:2])
    if problem["type"] == "extra_forbidden":
        return _describe_unknown_key(key)
    if problem["type"] == "value_error":
        return f"{key or 'config'}: {str(problem['ctx']['error']).removesuffix('.')}."
    return f"{key}: {problem['msg']}, got {reprlib.repr(problem['input'])}."


def parse_assignments(assignments: Iterable[str]) -> dict[str, str | None]:
    """Read `KEY=VALUE` texts. Values stay text, which validation converts to each setting's own type."""
    changes: dict[str, str | None] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, such as train.batch_size=4, but got {assignment!r}.")
        changes[key] = None if text.lower() in ("none", "null") else text.strip("'\"")
    return changes


def _built_in_configs() -> dict[str, Path]:
    package = Path(__file__).parent
    directory = package / "cfgs" if (package / "cfgs").is_dir() else package.parent / "cfgs"
    return {path.stem: path for path in sorted(directory.glob("*.py"))}


def load_config(name_or_path: str | Path) -> Config:
    """Load a built-in config by name, a Python file that defines `config`, or a run's `config.json`."""
    path = Path(name_or_path)
    if not path.is_file():
        built_in = _built_in_configs()
        if path.stem not in built_in or path.parent not in (Path(), Path("cfgs")):
            raise UserError(
                f"No config file or built-in config {str(name_or_path)!r}.{did_you_mean(path.stem, built_in)} "
                f"Built in: {', '.join(built_in)}."
            )
        path = built_in[path.stem]
    try:
        if path.suffix == ".json":
            return Config(**json.loads(path.read_bytes()))
        config = runpy.run_path(str(path)).get("config")
    except Exception as error:  # The file is the user's code, so whatever it raises is theirs to fix.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"{path}{f', line {lines[-1]}' if lines else ''}: {cause}") from None
    if not isinstance(config, Config):
        raise UserError(f"{path} must define `config = rretina.Config(...)`.")
    # A config built on another one would otherwise share its name, and so its run directory.
    config = config.updated({} if "name" in config._provenance.overridden_keys else {"name": path.stem})
    recipe = _built_in_configs().get(path.stem)
    if recipe and recipe.read_bytes() == path.read_bytes():
        config._provenance = ConfigProvenance(path.stem)
    else:
        config._provenance = ConfigProvenance(config._provenance.recipe, config._provenance.overridden_keys - {"name"})
    return config


def as_config(cfg: str | os.PathLike[str] | Config) -> Config:
    return cfg if isinstance(cfg, Config) else load_config(os.fspath(cfg))
