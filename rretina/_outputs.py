"""Writing outputs so that none is left half written, and no edited, foreign or irreplaceable file is lost.

A command stages its files in a hidden directory and then commits them. The SQLite file in the output's directory holds
a manifest for each owner, which is the kind of output: the digests of its files, and the command's own metadata.
"""

import errno
import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from rretina._errors import UserError
from rretina._files import attribute_errors_to, compute_digest, hold_lock, read_json_lines, walk
from rretina._log import logger
from rretina._messages import counted, some_of

DATABASE_NAME, LEGACY_JOURNAL_NAME = ".rretina.sqlite", ".rretina-results"
RESULTS_OWNER = "results"  # The owner of the files of `predict` and `merge`.
_FORMAT_VERSION = 1
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS manifests (owner TEXT PRIMARY KEY, manifest TEXT) WITHOUT ROWID;
PRAGMA user_version = {_FORMAT_VERSION};
COMMIT;
"""
_BUSY_TIMEOUT_SECONDS = 60
_ERRNOS = {sqlite3.SQLITE_FULL: errno.ENOSPC, sqlite3.SQLITE_IOERR: errno.EIO}
_HINT = "Move what you want to keep, choose another output, or pass --overwrite."


class FileRecord(NamedTuple):
    """`original` is the path of the image that the file is a copy of."""

    digest: str
    original: str | None = None
    original_digest: str | None = None


class Manifest(NamedTuple):
    """`files` maps relative paths to records. During a commit a file has two: its previous and its new one."""

    files: Mapping[str, list[FileRecord]] = {}
    metadata: Mapping[str, Any] = {}
    finished: bool = True


@contextmanager
def open_database(directory: Path) -> Iterator[sqlite3.Connection]:
    """One transaction on the directory's SQLite file, which is created if it does not exist."""
    path = directory / DATABASE_NAME
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS)) as database, database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > _FORMAT_VERSION:
                raise UserError(f"{path} has format version {version}, from a newer rretina. Upgrade rretina.")
            if not version:
                database.executescript(_SCHEMA)
            yield database
    except sqlite3.DatabaseError as error:
        if number := _ERRNOS.get(error.sqlite_errorcode & 0xFF):
            raise OSError(number, str(error), str(path)) from None
        raise UserError(f"Cannot use {path}: {error}. If it is damaged, delete it; the visible files stay.") from None


def read_manifests(directory: Path) -> dict[str, Manifest]:
    """The manifests of `directory`, by owner."""
    has_journal = os.path.isfile(directory / LEGACY_JOURNAL_NAME)
    manifests = {RESULTS_OWNER: _read_legacy_journal(directory)} if has_journal else {}
    if os.path.isfile(directory / DATABASE_NAME):
        with open_database(directory) as database:
            for owner, text in database.execute("SELECT owner, manifest FROM manifests"):
                stored = json.loads(text)
                files = {name: [FileRecord(*row) for row in rows] for name, rows in stored["files"].items()}
                manifests[owner] = Manifest(files, stored["metadata"], stored["finished"])
    return manifests


def _read_legacy_journal(directory: Path) -> Manifest:
    """Earlier versions wrote a JSON Lines journal. A file that it recorded without a digest counts as edited."""
    entries = [entry for entry in read_json_lines(directory / LEGACY_JOURNAL_NAME) if isinstance(entry, dict)]
    files: dict[str, list[FileRecord]] = {}
    metadata: dict[str, Any] = {"tile_directories": []}
    for entry in entries:
        for name, digest in ({entry["file"]: ""} if "file" in entry else entry.get("files", {})).items():
            # An entry preceded the change that it records, so the last one may not have taken effect.
            previous = files.get(name, []) if entry is entries[-1] else []
            files[name] = [*previous, FileRecord(digest, entry.get("original"), digest)]
            if entry.get("reusable") and not name.endswith((".geojson", ".jpg")):
                metadata["is_dataset"] = True
        if "tiles" in entry:
            metadata["tile_directories"].append((entry.get("relative", entry["tiles"]), entry["tiles"]))
        if "heading_classes" in entry:
            metadata["heading_classes"] = entry["heading_classes"]
    return Manifest(files, metadata, not entries or bool(entries[-1].get("finished")))


def is_edited(path: Path, records: Iterable[FileRecord]) -> bool:
    """Whether `path` is missing, or differs from what was written."""
    return path.is_symlink() or not path.is_file() or compute_digest(path) not in {row.digest for row in records}


class OutputDirectory:
    """The files of one owner in a directory. Entering takes the lock, and only `commit` changes a visible file.

    `inputs` are never replaced or removed, even with `overwrite`.
    """

    def __init__(self, path: Path, owner: str, overwrite: bool = False, inputs: Iterable[Path | None] = ()) -> None:
        if path.exists() and not path.is_dir():
            raise UserError(f"The output must be a directory, but {path} is a file. Choose another name.")
        self.path, self.overwrite, self._owner = path, overwrite, owner
        self.staging_directory = path / f".rretina-{hashlib.sha256(owner.encode()).hexdigest()[:12]}.partial"
        self._inputs = {os.path.realpath(source) for source in inputs if source}
        self.manifest = self._read_manifest()

    def __enter__(self) -> Self:
        lock_path = self.staging_directory.with_suffix(".lock")
        message = f"Another run is writing to {self.path}. Wait for it, or choose another output."
        with ExitStack() as stack:
            stack.enter_context(hold_lock(lock_path, message))
            stack.callback(_remove_path, lock_path)
            stack.callback(_remove_path, self.staging_directory)
            self._reset_staging()
            self.manifest = self._read_manifest()
            self._check_not_inputs(self.manifest.files)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _reset_staging(self) -> None:
        self._kept: dict[str, FileRecord] = {}
        self._originals: dict[str, tuple[str, str]] = {}
        _remove_path(self.staging_directory)
        self.staging_directory.mkdir()

    def _read_manifest(self) -> Manifest:
        """Without the files that no longer exist, or that lie outside the directory."""
        manifest, root = read_manifests(self.path).get(self._owner, Manifest()), self.path.resolve()
        is_inside = cache(lambda directory: (root / directory).resolve().is_relative_to(root))
        files = {
            name: records
            for name, records in manifest.files.items()
            if os.path.lexists(root / name) and is_inside(os.path.dirname(name))
        }
        return manifest._replace(files=files)

    def list_visible_files(self) -> list[str]:
        return [(path / name).relative_to(self.path).as_posix() for path, names in walk(self.path) for name in names]

    def check_empty(self) -> None:
        """Refuse a directory with visible files, except those of this owner's interrupted commit."""
        if self.overwrite or not self.path.exists():
            return
        own_names = () if self.manifest.finished else self.manifest.files
        if names := [name for name in self.list_visible_files() if name not in own_names]:
            raise UserError(f"{self.path} holds other files ({some_of(names)}). {_HINT}")

    def check_replaceable(self, names: Iterable[str]) -> None:
        """Raise `UserError` if replacing or removing any of these files would lose something."""
        existing = sorted({name for name in names if os.path.lexists(self.path / name)})
        self._check_not_inputs(existing)
        if directories := [self.path / name for name in existing if (self.path / name).is_dir()]:
            raise UserError(f"Cannot write a file in place of the directory {directories[0]}. Move it.")
        if not self.overwrite and (conflicts := list(filter(None, map(self._describe_conflict, existing)))):
            raise UserError(f"{some_of(conflicts)}. {_HINT}")

    def _check_not_inputs(self, names: Iterable[str]) -> None:
        for name in names if self._inputs else ():
            if os.path.realpath(self.path / name) in self._inputs:
                raise UserError(f"{self.path / name} is an input, and would be replaced. Choose another output.")

    def _describe_conflict(self, name: str) -> str | None:
        path, records = self.path / name, self.manifest.files.get(name)
        if not records:
            return f"{path} is not an earlier output of this command"
        if is_edited(path, records):
            return f"{path} {'was edited' if records[-1].digest else 'may have been edited'} after rretina wrote it"
        _, original, digest = records[0]
        if original and not (os.path.isfile(original) and compute_digest(Path(original)) == digest):
            return f"{path} may be the last copy of an image, since {original} is missing or has changed"
        return None

    @contextmanager
    def stage(self, name: str, original: Path | None = None) -> Iterator[Path]:
        """Yield the path at which to write the file `name`. `original` is the image that it is a copy of."""
        if original:
            self._originals[name] = os.path.abspath(original), compute_digest(original)
        with attribute_errors_to(self.path / name):
            (self.staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            yield self.staging_directory / name

    def stage_copy(self, name: str, original: Path) -> None:
        """Copy an image, unless an earlier run did. Tools that save an image would write through a link."""
        records = () if self.overwrite else self.manifest.files.get(name, ())
        if records and original.samefile(self.path / name):
            self.keep(name)
        elif len(records) == 1 and (digest := records[0].digest) == compute_digest(original):
            self._kept[name] = FileRecord(digest, os.path.abspath(original), digest)
        else:
            with self.stage(name, original) as path:
                shutil.copyfile(original, path)

    def keep(self, name: str) -> None:
        """Carry a file of the manifest over into the next commit."""
        self._kept[name] = self.manifest.files[name][-1]

    def adopt(self, name: str) -> None:
        """Record in the next commit a file that was written in place."""
        self._kept[name] = FileRecord(compute_digest(self.path / name))

    def commit(
        self,
        metadata: Mapping[str, Any] | None = None,
        finished: bool = True,
        removed: Collection[str] = (),
        marker: str | None = None,
    ) -> None:
        """Move the staged files into place, and remove the owner's other files and `removed`.

        An edited file stays if its new content is what was written before the edit. `marker` is removed first and
        moved last, for readers that do not consult the manifest.
        """
        previous, staged = self.manifest.files, self._list_staged_files()
        records = self._kept | staged
        unchanged = {
            name for name in records if {row.digest for row in previous.get(name, ())} == {records[name].digest}
        }
        unchanged = {name for name in unchanged if os.path.lexists(self.path / name)}
        moved = [name for name in staged if self.overwrite or name == marker or name not in unchanged]
        stale = {*previous, *removed} - records.keys()
        self.check_replaceable([*moved, *stale])
        unmoved = unchanged.intersection(staged).difference(moved)
        if edited := [name for name in sorted(unmoved) if is_edited(self.path / name, previous[name])]:
            logger.warning(f"keeping {counted(len(edited), 'edited file')} in {self.path}: {some_of(edited)}.")
        for name in moved:
            if os.path.lexists(self.path / name):  # A power cut must not leave an empty file in place of a whole one.
                with self.stage(name) as path, path.open("rb+") as file:
                    os.fsync(file.fileno())
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)

        pending = {name: [*previous.get(name, ()), record] for name, record in records.items()}
        self._write_manifest(Manifest({**previous, **pending}, metadata or {}, finished=False))
        for name in [marker, *stale] if marker else stale:
            (self.path / name).unlink(missing_ok=True)
        for name in sorted(moved, key=lambda name: name == marker):
            os.replace(self.staging_directory / name, self.path / name)
        for directory in sorted({parent for name in stale for parent in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):
                (self.path / directory).rmdir()
        self._write_manifest(Manifest({name: [record] for name, record in records.items()}, metadata or {}, finished))
        self._reset_staging()

    def _list_staged_files(self) -> dict[str, FileRecord]:
        paths = (path for path in self.staging_directory.rglob("*") if path.is_file())
        names = {path.relative_to(self.staging_directory).as_posix(): path for path in paths}
        return {name: FileRecord(compute_digest(path), *self._originals.get(name, ())) for name, path in names.items()}

    def _write_manifest(self, manifest: Manifest) -> None:
        with open_database(self.path) as database:
            database.execute("REPLACE INTO manifests VALUES (?, ?)", (self._owner, json.dumps(manifest._asdict())))
        self.manifest = manifest


def _remove_path(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


class OutputFile:
    """A single file, such as a report. Creating one checks, before any work, that it may be replaced."""

    def __init__(self, path: Path, command: str, overwrite: bool = False) -> None:
        is_placeholder = path.is_file() and not path.stat().st_size  # As `tempfile` creates them.
        self.path = path
        self._directory = OutputDirectory(path.parent, f"{command} {path.name!a}", overwrite or is_placeholder)
        self._directory.check_replaceable([path.name])

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Yield the path to write, and commit it when the block succeeds."""
        with self._directory as directory:
            with directory.stage(self.path.name) as path:
                yield path
            database_path = directory.path / DATABASE_NAME
            if database_path.exists() and not os.access(database_path, os.W_OK):
                # Another user owns it, as in a shared directory. The file is written without a record.
                directory.check_replaceable([self.path.name])
                os.replace(path, self.path)
            else:
                directory.commit()
