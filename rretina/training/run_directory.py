"""A run's directory: its lock, the settings that it may be resumed with, and its metrics log."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from rretina._errors import UserError
from rretina._files import hold_lock, read_json_lines, write_file, write_json
from rretina._log import logger
from rretina.config import Config, ConfigProvenance, get_provenance
from rretina.training.checkpoints import list_checkpoints
from rretina.training.resuming import describe_forbidden_changes, get_retained_settings, infer_version_1_provenance

FORMAT_VERSION = 1
_READER_VERSION = 2  # Raised by each release that corrects which scenes or boxes some files give.

EVALUATION, REPORT = _RESULTS = "evaluation.json", "report.html"
_OUTPUTS = "config.json", "metrics.jsonl", "checkpoints", "model", "best", *_RESULTS


class RunDirectory:
    """With `overwrite`, a run that cannot be resumed is replaced. One that can is resumed, since schedulers and
    out-of-memory recovery repeat the command line."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self.path, self._overwrite = path, overwrite
        self.is_replaced = False  # Whether the stored run is ignored, until `check` removes it.
        self.checkpoints, self.model, self.best = path / "checkpoints", path / "model", path / "best"
        self._record, self._metrics = path / "run.json", path / "metrics.jsonl"

    def hold_lock(self) -> AbstractContextManager[None]:
        message = f"Another process is training in {self.path}. Stop it, or choose another --out."
        return hold_lock(self.path / ".lock", message)

    def has_checkpoints(self) -> bool:
        return not self.is_replaced and bool(list_checkpoints(self.checkpoints))

    def read_stored_config(self) -> Config | None:
        """The settings of the run here, if there is one to resume."""
        return self._read()[0] if self._record.is_file() and self.has_checkpoints() else None

    def get_retained_settings(self, config: Config) -> dict[str, Any]:
        """The stored settings that the run here goes on with, though its recipe or the defaults have changed."""
        if not (self._record.is_file() and self.has_checkpoints()):
            return {}
        stored, record = self._read()
        if "chosen" in record:
            provenance = ConfigProvenance(record.get("recipe"), frozenset(record["chosen"]))
        else:
            provenance = infer_version_1_provenance(stored, get_provenance(config).recipe)
        return get_retained_settings(stored, provenance, config)

    def check(self, config: Config, fingerprint: str | None, allow_changed_data: bool = False) -> None:
        """Refuse a directory that this run would harm, or cannot continue. `fingerprint` is None until it is known.

        Nothing is removed before then, so that a mistake in the data costs no run.
        """
        try:
            self._check_resumable(config, fingerprint, allow_changed_data)
        except UserError as error:
            if not self._overwrite:
                raise UserError(f"{error} --overwrite replaces what is there.") from None
            self.is_replaced = fingerprint is None
            if fingerprint is not None:
                self._remove_outputs(config)

    def _remove_outputs(self, config: Config) -> None:
        outputs = [self.path.resolve() / name for name in (*_OUTPUTS, "tensorboard", self._record.name)]
        for source in filter(None, (config.train.init, config.model.weights, config.data.root)):
            path = Path(source).resolve()
            if any(map(path.is_relative_to, outputs)) or (source == config.train.init and path == self.path.resolve()):
                raise UserError(f"--overwrite would remove {source}, which this run reads. Choose another --out.")
        logger.warning(f"Replacing the run in {self.path}, which this command cannot resume.")
        for path in outputs:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def _check_resumable(self, config: Config, fingerprint: str | None, allow_changed_data: bool) -> None:
        if not self._record.is_file():
            if existing_names := [name for name in _OUTPUTS if (self.path / name).exists()]:
                raise UserError(
                    f"{self.path} is not a run directory, but holds {', '.join(existing_names)}. Choose another --out."
                )
            return
        if not self.has_checkpoints():
            models = [directory for directory in (self.model, self.best) if any(directory.glob("*"))]
            if models or any((self.path / name).exists() for name in _RESULTS):
                hint = f" Add --init {models[0]} to start from its model." if models else ""
                raise UserError(
                    f"{self.path} has results but no checkpoints, so it cannot resume. Choose another --out.{hint}"
                )
            return
        stored, record = self._read()
        changes = describe_forbidden_changes(stored, config)
        changed_data = fingerprint not in (None, record.get("data_fingerprint"))
        if changed_data and not allow_changed_data:
            changes.append(f"the training data in {config.data.root} is not the same (images, labels or split)")
        if changes:
            corrected = changed_data and record.get("reader_version", 1) < _READER_VERSION
            raise UserError(
                self._format_refusal(
                    changes, corrected, only_data=changed_data and not describe_forbidden_changes(stored, config)
                )
            )
        if changed_data:
            logger.warning(f"{self.path} goes on from its checkpoint, on training data that has changed.")

    def _format_refusal(self, changes: Sequence[str], corrected: bool, only_data: bool) -> str:
        sentences = [f"Cannot resume {self.path}: {'; '.join(changes)}."]
        if corrected:
            sentences.append(
                "Since this run began, rretina's reading of labels and splits was corrected, so the same files may now "
                "give other scenes or boxes; `rretina check` shows them."
            )
        if only_data:
            sentences.append("To go on from its checkpoint with the data as it reads now, add --allow-changed-data.")
        hint = "Otherwise, choose" if only_data else "Undo that, or choose"
        return " ".join([*sentences, f"{hint} another --out (add --init {self.path} to start from its model)."])

    def _read(self) -> tuple[Config, dict[str, Any]]:
        try:
            record = json.loads(self._record.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise UserError(f"its format version {record['format_version']} needs a newer rretina")
            return Config(**json.loads((self.path / "config.json").read_bytes())), record
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"Cannot read run.json and config.json in {self.path}: {error}") from None

    def begin(self, config: Config, provenance: ConfigProvenance, fingerprint: str, step: int) -> None:
        """Record the settings, and forget what was logged from `step` on, since it will be logged again."""
        for partial in (*self.checkpoints.glob(".*.partial"), *self.model.glob(".*.partial")):
            partial.unlink()
        record = {"format_version": FORMAT_VERSION, "data_fingerprint": fingerprint, "reader_version": _READER_VERSION}
        write_json(
            self._record,
            record | {"recipe": provenance.recipe, "chosen": sorted(provenance.overridden_keys)},
            durable=True,
        )
        write_json(self.path / "config.json", config.model_dump(), durable=True)
        write_file(
            self._metrics, "".join(json.dumps(line) + "\n" for line in self.read_metrics() if line["step"] < step)
        )

    def read_metrics(self) -> list[dict[str, Any]]:
        return list(read_json_lines(self._metrics))

    def read_evaluation(self, best: bool = False) -> dict[str, Any]:
        """The latest validation, or the best; empty if there is none."""
        try:
            return json.loads(((self.best if best else self.path) / EVALUATION).read_bytes())
        except FileNotFoundError, ValueError:
            return {}

    def append_metrics(self, line: dict[str, Any]) -> None:
        with self._metrics.open("a") as file:
            file.write(json.dumps(line, allow_nan=False) + "\n")
            file.flush()
            os.fsync(file.fileno())
