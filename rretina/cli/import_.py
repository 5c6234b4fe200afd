"""`rretina import`."""

import argparse
from pathlib import Path

from rretina._messages import counted, some_of
from rretina.cli._arguments import add_overwrite_flag
from rretina.cli._console import say


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", type=Path, help="a .pth of mmrotate or oriented-det")
    parser.add_argument("out", metavar="OUT", type=Path, help="the model directory to write")
    parser.add_argument(
        "--config", metavar="FILE", type=Path, help="the config that its training wrote, if that did not come with it"
    )
    parser.add_argument(
        "--classes",
        metavar="a,b",
        type=_parse_names,
        help="its class names in their order, if it has none or wrong ones",
    )
    add_overwrite_flag(parser)


def run(args: argparse.Namespace) -> None:
    from rretina.api.import_model import import_model

    config = import_model(args.checkpoint, args.out, args.config, args.classes, args.overwrite)
    classes = config.data.classes or ()
    say(
        f"Wrote {args.out}: {config.model.backbone}, tiles of {config.data.tile_size} px, "
        f"{counted(len(classes), 'class')} ({some_of(classes)})."
    )
