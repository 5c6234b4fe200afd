"""Listing directories, and writing files: never over an input, and so that a reader never sees a part of one."""

import errno
import filecmp
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from rretina._errors import UserError
from rretina._log import logger

DISK_FULL = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_IGNORED_DIRECTORIES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work, files that cannot or must not be written. `inputs` is read only if one exists."""
    paths = [path for path in outputs if path]
    resolved = [Path(os.path.realpath(path)) for path in paths]
    for path, target in zip(paths, resolved, strict=True):
        above = next((directory for directory in target.parents if directory.exists()), target)
        if target.is_dir():
            raise UserError(f"The output {path} is a directory. Name a file in it.")
        if not above.is_dir() or not os.access(above, os.W_OK):
            raise UserError(
                f"Cannot write {path}, since {above} is not a writable directory. Choose another directory."
            )
        if resolved.count(target) > 1:
            raise UserError(f"{path} is named for two outputs. Give each its own file.")
    existing = [(target.stat(), path) for path, target in zip(paths, resolved, strict=True) if target.exists()]
    for source in filter(os.path.exists, inputs) if existing else ():
        for status, path in existing:
            if os.path.samestat(status, source.stat()):
                raise UserError(f"{path} is one of this command's inputs. Choose another name for the output.")


@contextmanager
def attribute_errors_to(path: Path) -> Iterator[None]:
    """A failed write names no file, or a temporary one. Make its `OSError` name `path`."""
    try:
        yield
    except OSError as error:
        if error.filename and error.errno not in DISK_FULL:
            raise
        raise OSError(error.errno or errno.EIO, error.strerror or str(error), str(path)) from None


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden sibling of `path` to write, and move it into place when the block succeeds.

    `durable` flushes it to the disk first, so that it also survives a power cut.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes, durable: bool = False) -> None:
    with replacing(path, durable) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any, durable: bool = False) -> None:
    write_file(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n", durable)


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each directory under `root` with its files' names, in order, without hidden ones. Links are followed."""

    def visit(directory: Path, above: frozenset[str]) -> Iterator[tuple[Path, list[str]]]:
        real = os.path.realpath(directory)
        if real in above:
            return
        with os.scandir(directory) as listing:
            entries = sorted((item.name, item.is_dir()) for item in listing if not item.name.startswith((".", "~$")))
        yield directory, [name for name, is_directory in entries if not is_directory]
        for name, is_directory in entries:
            if is_directory and name not in _IGNORED_DIRECTORIES:
                yield from visit(directory / name, above | {real})

    return visit(root, frozenset())


def visible_names(directory: Path) -> list[str]:
    """What a directory holds, if it exists, but for hidden files."""
    return sorted(name for name in os.listdir(directory) if not name.startswith(".")) if directory.exists() else []


def same_file(a: Path | None, b: Path | None) -> bool:
    if a is None or b is None:
        return a is b
    return a.is_file() and b.is_file() and filecmp.cmp(a, b, shallow=False)


def check_outside(out: Path, data: Path, hint: str = "Name a directory outside it.") -> None:
    """Files written into a data directory would be read as part of it next time."""
    if out.resolve().is_relative_to(data.resolve()):
        raise UserError(f"{out} lies in the data directory {data}, and would be read as data. {hint}")


def compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def get_cache_directory() -> Path:
    """Where tiles and downloaded models are kept."""
    default = platformdirs.user_cache_dir("rretina", appauthor=False, opinion=False)
    return Path(os.environ.get("RRETINA_CACHE") or default).expanduser()


def read_json_lines(path: Path) -> Iterator[Any]:
    """The values of a JSON Lines file, if it exists. A line that a kill or a full disk truncated is skipped."""
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, RecursionError):
            yield json.loads(line)


@contextmanager
def hold_lock(path: Path, busy_message: str, wait: bool = False) -> Iterator[None]:
    """Hold the operating system's lock on `path`, which is released even if the process is killed.

    If another process holds it, raise `busy_message` as a `UserError`, or with `wait`, log it and block.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        acquired = lock.acquire(blocking=False)
    except filelock.Timeout:
        if not wait:
            raise UserError(busy_message) from None
        logger.info(busy_message)
        acquired = lock.acquire()
    with acquired:
        yield
