"""The `rretina` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import atexit
import gc
import importlib
import io
import keyword
import sys
from collections.abc import Sequence

from rretina import __version__
from rretina._errors import RunStopped, UserError
from rretina._log import logger
from rretina.cli._console import printing_log

_GC_THRESHOLD = 50_000
_COMMANDS = {
    "demo": "train and score a small model on generated scenes",
    "doctor": "report versions, the geometry back end and usable devices",
    "check": "look for problems in a data set before training",
    "convert": "write a data set in another label format",
    "crop": "cut scenes and their labels into tiles",
    "train": "train a detector, or resume a run",
    "predict": "detect objects in scenes of any size",
    "merge": "merge per-tile detections into whole scenes",
    "evaluate": "score detections, or a model, as the DOTA benchmark does",
    "calibrate": "fit a model's counting thresholds to labelled scenes",
    "models": "list the published models that work by name",
    "import": "make a model folder of an mmrotate or oriented-det checkpoint",
    "export": "write a model as a SavedModel or ONNX",
}


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rretina", description="Rotated-object detection for aerial images.")
    parser.add_argument("--version", action="version", version=f"rretina {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        # An abbreviated flag would stop working when a later release adds one that starts alike.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"rretina.cli.{name}{'_' * keyword.iskeyword(name)}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def run_command(words: Sequence[str]) -> int:
    args = _parser(words[0] if words else None).parse_args(words)
    return args.run(args) or 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 0 on success, 2 for the user's mistake and 1 otherwise."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the console cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing and tracing make millions of lasting objects, and Python would spend seconds searching them for cycles.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    with printing_log():
        return _exit_status(sys.argv[1:] if argv is None else argv)


def _exit_status(words: Sequence[str]) -> int:
    try:
        return run_command(words)
    except (UserError, RunStopped, OSError) as error:
        logger.error(str(error))
        wrong_path = FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError
        return 2 if isinstance(error, (UserError, *wrong_path)) else 1
    except KeyboardInterrupt as interruption:
        logger.error(str(interruption) or "Interrupted.")
        return 1
