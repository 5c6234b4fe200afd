"""Which scenes train and which validate."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rretina._errors import UserError
from rretina.config import DataConfig
from rretina.datasets.scenes import Scene
from rretina.datasets.splits import check_splits, source_scene, split_names

_DEFAULT_FRACTION = 0.1


@dataclass(frozen=True)
class SplitPlan:
    """`train` is None for all scenes but those of `val` and `test`. Without `val`, `fraction` is held out."""

    train: tuple[str, ...] | None
    val: tuple[str, ...] = ()
    fraction: float = 0.0
    why_no_validation: str = "No validation."

    @property
    def train_source(self) -> str:
        return "+".join(self.train) if self.train else "the whole folder"

    @property
    def val_source(self) -> str:
        return "+".join(self.val) or f"{self.fraction:.0%} held out"

    def trains(self, splits: frozenset[str]) -> bool:
        return not splits.isdisjoint(self.train) if self.train else splits.isdisjoint(("val", "test", *self.val))

    def uses(self, splits: frozenset[str]) -> bool:
        return self.trains(splits) or not splits.isdisjoint(self.val)

    def divide(self, scenes: Sequence[Scene], seed: int) -> tuple[list[Scene], list[Scene]]:
        train = [scene for scene in scenes if self.trains(scene.splits)]
        if not self.fraction:
            return train, [scene for scene in scenes if not scene.splits.isdisjoint(self.val)]
        held = hold_out((scene.name for scene in train), self.fraction, seed)
        return [scene for scene in train if scene.name not in held], [scene for scene in train if scene.name in held]


def plan_splits(root: Path, splits: Sequence[frozenset[str]], data: DataConfig) -> SplitPlan:
    """`splits` holds those of each labelled scene. `test` is used only when it is named."""
    present = frozenset().union(*splits)
    train = tuple(split_names(data.train_split)) if data.train_split else None
    check_splits(root, train or (), present)
    train = train or next(((name,) for name in ("train", "trainval") if name in present), None)
    if not any(map(SplitPlan(train).trains, splits)):
        names = ", ".join(sorted(present))
        raise UserError(f"{root} has no train split, only {names}. Add one, or choose with --train-split.")
    asked = data.val_split.strip().lower()
    if asked == "none":
        return SplitPlan(train)
    if asked == "auto" and "val" in present:
        overlaps = train is not None and all(not each.isdisjoint(train) for each in splits if "val" in each)
        reason = "No validation, since val is trained on; --val-split 0.1 would hold out a fraction."
        return SplitPlan(train, why_no_validation=reason) if overlaps else SplitPlan(train, ("val",))
    fraction = _DEFAULT_FRACTION if asked == "auto" else None if asked in present else _as_fraction(asked)
    if fraction is not None:
        return SplitPlan(train, fraction=fraction, why_no_validation="No validation, since there is only one scene.")
    check_splits(root, split_names(asked), present)
    return SplitPlan(train, tuple(split_names(asked)))


def _as_fraction(text: str) -> float | None:
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    if not 0 < fraction < 1:
        raise UserError(f"--val-split takes a split's name, a fraction above 0 and below 1, or none, but got {text!r}.")
    return fraction


def hold_out(names: Iterable[str], fraction: float, seed: int) -> set[str]:
    """A seeded fraction of `names`: at least one scene and never all, so none of a single scene."""
    names = list(names)
    sources = {source_scene(name) for name in names}
    order = sorted(sources, key=lambda name: hashlib.sha256(f"{seed} {name}".encode(errors="replace")).digest())
    chosen = set(order[: min(max(1, round(fraction * len(order))), len(order) - 1)])
    return {name for name in names if source_scene(name) in chosen}
