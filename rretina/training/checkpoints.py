"""Checkpoints: one safetensors file each, written atomically, with a checksum of all that it holds."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from rretina._errors import UserError
from rretina._files import write_file
from rretina._log import logger
from rretina.training.state import TrainingState

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    state: TrainingState
    arrays: Mapping[str, np.ndarray]


def _compute_checksum(state_json: str, arrays: Mapping[str, np.ndarray]) -> str:
    value = zlib.crc32(state_json.encode())
    for name in sorted(arrays):
        value = zlib.crc32(np.ascontiguousarray(arrays[name]).data, zlib.crc32(name.encode(), value))
    return f"{value:08x}"


def list_checkpoints(directory: Path) -> list[Path]:
    """Oldest first."""
    return sorted(path for path in directory.glob("*") if re.fullmatch(r"step-\d{9}\.safetensors", path.name))


def save_checkpoint(directory: Path, checkpoint: Checkpoint, keep: int) -> None:
    """Older checkpoints go only once the new one is safely on the disk."""
    state_json = checkpoint.state.to_json()
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "progress": state_json,
        "checksum": _compute_checksum(state_json, checkpoint.arrays),
    }
    directory.mkdir(exist_ok=True)
    content = safetensors.numpy.save(dict(checkpoint.arrays), metadata)
    write_file(directory / f"step-{checkpoint.state.step:09d}.safetensors", content, durable=True)
    for old in list_checkpoints(directory)[:-keep]:
        old.unlink()


def read_checkpoint(path: Path) -> Checkpoint | None:
    """None if it is damaged."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
            version = int(metadata["format_version"])
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        if version <= FORMAT_VERSION:
            intact = metadata["checksum"] == _compute_checksum(metadata["progress"], arrays)
            return Checkpoint(TrainingState.from_json(metadata["progress"]), arrays) if intact else None
    except safetensors.SafetensorError, ValueError, KeyError, TypeError:
        return None
    raise UserError(f"{path} has format version {version}, which needs a newer rretina.")


def read_latest_checkpoint(directory: Path) -> Checkpoint | None:
    """The newest intact one. Damaged ones after it are set aside, so that pruning never counts them."""
    damaged: list[Path] = []
    for path in reversed(list_checkpoints(directory)):
        if checkpoint := read_checkpoint(path):
            for damaged_path in damaged:
                logger.warning(f"Checkpoint {damaged_path} is damaged. Falling back to {path.name}.")
                damaged_path.replace(damaged_path.with_suffix(".damaged"))
            return checkpoint
        damaged.append(path)
    if damaged:
        raise UserError(
            f"Every checkpoint in {directory} is damaged. Keep its model with --init {directory.parent} and a "
            "new --out."
        )
    return None
