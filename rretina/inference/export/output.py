"""Committing an export. It replaces only an earlier export that was not edited, and never leaves half of one."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rretina._errors import UserError
from rretina._files import write_json
from rretina._outputs import OutputDirectory, OutputFile
from rretina.inference.runtimes.description import METADATA_KEY

if TYPE_CHECKING:
    import onnx


@contextmanager
def _report_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None


def check_onnx_output(path: Path, overwrite: bool = False) -> OutputFile:
    return OutputFile(path, "export", overwrite)


def save_onnx(model: onnx.ModelProto, description: dict[str, Any], path: Path, overwrite: bool = False) -> None:
    import onnx

    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(description)})
    onnx.checker.check_model(model)  # tf2onnx only logs an op that it cannot convert.
    with _report_write_errors(path), check_onnx_output(path, overwrite).stage() as staged_path:
        staged_path.write_bytes(model.SerializeToString())


def check_saved_model_output(directory: Path, overwrite: bool = False) -> OutputDirectory:
    output = OutputDirectory(directory, "export", overwrite)
    if not output.manifest.files:
        output.check_empty()
    output.check_replaceable(output.manifest.files)
    return output


def save_saved_model(
    write: Callable[[Path], None], description: dict[str, Any], directory: Path, overwrite: bool = False
) -> None:
    """`write` makes a SavedModel in the directory that it is given. Other files in `directory` stay."""
    with _report_write_errors(directory), check_saved_model_output(directory, overwrite) as output:
        write(output.staging_directory)
        write_json(output.staging_directory / "rretina.json", description)
        output.commit(marker="saved_model.pb")  # An interrupted export must not load with the previous weights.
