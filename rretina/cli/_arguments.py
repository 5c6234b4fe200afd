"""Arguments that several commands share."""

import argparse
from collections.abc import Callable
from inspect import signature

from rretina._errors import UserError


def call_with_arguments[T](function: Callable[..., T], args: argparse.Namespace, **values: object) -> T:
    """Give each parameter of `function` the value of its name from `values`, or else from the command line."""
    values = vars(args) | values
    return function(**{name: values[name] for name in signature(function).parameters})


def add_set_flag(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help=f"change a setting, such as {example}",
    )


def add_overwrite_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace edited files, others' files and other scenes' results"
    )


def parse_gpus(text: str | None) -> list[int] | None:
    """The value of `--gpus`."""
    if text is None:
        return None
    parts = [] if text.strip().lower() == "none" else [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() for part in parts) or len(set(map(int, parts))) < len(parts):
        raise UserError(f"--gpus takes distinct GPU numbers, such as 0,1, or none, but got {text!r}.")
    return [int(part) for part in parts]
