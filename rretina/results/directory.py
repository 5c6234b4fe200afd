"""The rules by which `predict` and `merge` may replace the results in an output directory."""

import csv
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from rretina._errors import UserError
from rretina._messages import counted, some_of
from rretina._outputs import DATABASE_NAME, LEGACY_JOURNAL_NAME, RESULTS_OWNER, OutputDirectory
from rretina.results.names import COUNTS_NAME, JSON_NAME, PICTURES, is_task1_name
from rretina.results.read import read_rows
from rretina.results.store import ResultsMetadata, SceneRecord
from rretina.results.writers import WRITERS

_LEGACY_NAMES = (LEGACY_JOURNAL_NAME, ".rretina-scenes", ".rretina-tiles", ".rretina-lock")
_APPEND_FIELDS = ("format", "thresholds", "candidate_score", "class_names")


class ResultsDirectory(OutputDirectory):
    """An output directory that holds the results of one model, in one format."""

    def __init__(self, path: Path, overwrite: bool = False, inputs: Iterable[Path | None] = ()) -> None:
        super().__init__(path, RESULTS_OWNER, overwrite, inputs)

    def read_metadata(self) -> ResultsMetadata:
        """That of the results in the directory. It has no scenes if their files were all deleted."""
        stored = dict(self.manifest.metadata) if self.manifest.files else {}
        if self.manifest.files and "command" not in stored:
            stored["scenes"] = dict.fromkeys(self._read_legacy_scene_names(), ())
        return ResultsMetadata.from_json(stored)

    def _read_legacy_scene_names(self) -> list[str]:
        """Earlier versions did not record them, so they are read from the results."""
        names = [name.removesuffix(".geojson") for name in self.manifest.files if name.endswith(".geojson")]
        if COUNTS_NAME in self.manifest.files:
            with (self.path / COUNTS_NAME).open(encoding="utf-8-sig", errors="replace", newline="") as file:
                names += [row.get("scene", "").removeprefix("'") for row in csv.DictReader(file)]
        with suppress(UserError):  # The other formats have no such files.
            names += read_rows(self.path).scenes
        return names

    def check_results_replaceable(self, metadata: ResultsMetadata, other_names: Iterable[str] = ()) -> None:
        """Refuse, before any work, a run that would lose something. `other_names` are written beside the format's."""
        previous, recorded = self.read_metadata(), self.manifest.files.keys()
        names = {*recorded, *other_names, *WRITERS[metadata.format].get_file_names(metadata), *self._list_score_files()}
        if metadata.is_dataset and not previous.is_dataset and not self.overwrite:
            names.update(self.list_visible_files())
        if not previous.command or not list_differences(previous, metadata):
            # A file that comes out as before may stay edited. Only the commit can tell.
            is_dataset = previous.is_dataset and metadata.is_dataset
            names -= {name for name in recorded - {COUNTS_NAME} if is_dataset or _belongs_to_one_scene(name)}
        self.check_replaceable(names)
        if self.overwrite:
            return
        previous_command = previous.command or ("predict" if not all(map(is_task1_name, recorded)) else "")
        if previous_command not in ("", metadata.command):
            raise UserError(
                f"{self.path} holds the results of `rretina {previous_command}`. Choose another output directory, "
                "or pass --overwrite to remove them."
            )
        if lost := find_lost_scenes(previous.scenes, metadata.scenes):
            append_hint = "Pass --append to add to them, " if metadata.command == "predict" else "Move them, "
            raise UserError(
                f"{self.path} holds the results of {counted(len(lost), 'other scene')}: {some_of(lost)}. "
                f"{append_hint}choose another output directory, or pass --overwrite to remove them."
            )

    def _list_score_files(self) -> list[str]:
        """The files that `evaluate` would read together with new results, whoever wrote them."""
        return [name for name in os.listdir(self.path) if is_task1_name(name) or name == JSON_NAME]

    def get_appended_scenes(self, metadata: ResultsMetadata) -> dict[str, SceneRecord]:
        """The scenes in the directory, followed by those of `metadata`."""
        previous = self.read_metadata()
        if not self.manifest.files and not (self.path / COUNTS_NAME).exists():
            return dict(metadata.scenes)
        if previous.command != "predict":
            raise UserError(
                f"--append needs stored candidates, but {self.path} is from `merge` or an earlier rretina, or has lost "
                f"its {DATABASE_NAME}. Predict all of its images in one run first, or choose another output directory."
            )
        if differences := list_differences(previous, metadata):
            raise UserError(
                f"--append: the results in {self.path} differ in {'; '.join(differences)}. Use the same model and "
                "flags, or choose another output directory."
            )
        if missing := [name for name in previous.missing_scenes if name not in metadata.scenes]:
            raise UserError(
                f"--append: the run that writes {self.path} has not finished {some_of(missing)}. Resume it."
            )
        scenes = dict(previous.scenes)
        names_by_image = {(scene.path, scene.fingerprint): name for name, scene in scenes.items()}
        for name, scene in metadata.scenes.items():
            name = names_by_image.get((scene.path, scene.fingerprint), name)
            stored = scenes.setdefault(name, scene)
            if (stored.fingerprint, stored.settings_key) != (scene.fingerprint, scene.settings_key):
                cause = "with other settings" if stored.fingerprint == scene.fingerprint else "from another image"
                raise UserError(
                    f"--append: {self.path} already holds a scene {name!r}, predicted {cause} ({stored.path}). "
                    f"Rename {scene.path}, or choose another output directory."
                )
            scenes[name] = scene
        return scenes

    def commit_results(self, metadata: ResultsMetadata, finished: bool = True) -> None:
        removed = [*self._list_score_files(), *WRITERS[metadata.format].get_file_names(metadata)]
        self.commit(metadata.to_json(), finished, removed)
        for name in _LEGACY_NAMES:
            (self.path / name).unlink(missing_ok=True)


def find_lost_scenes(previous: Mapping[str, SceneRecord], current: Mapping[str, SceneRecord]) -> list[str]:
    """The names of the previous scenes that are not among the current ones, by path or by name and content."""
    paths = {scene.path for scene in current.values()} - {""}
    return [
        f"{name} ({scene.path})" if name in current else name
        for name, scene in previous.items()
        if scene.path not in paths and not (name in current and scene.fingerprint in ("", current[name].fingerprint))
    ]


def list_differences(previous: ResultsMetadata, current: ResultsMetadata) -> list[str]:
    pairs = {"model digest": (previous.model.get("digest"), current.model.get("digest"))}
    pairs |= {name: (getattr(previous, name), getattr(current, name)) for name in _APPEND_FIELDS}
    return [f"{name}: {stored}, not {given}" for name, (stored, given) in pairs.items() if stored != given]


def _belongs_to_one_scene(name: str) -> bool:
    return name.endswith(".geojson") or name.startswith(f"{PICTURES}/")
