"""`rretina train`."""

import argparse
import os
import sys
from pathlib import Path

import rretina
from rretina._errors import NeedsNewProcess
from rretina.cli._arguments import add_set_flag, parse_gpus
from rretina.cli._label_flags import add_label_flags, label_settings
from rretina.cli._signals import stop_signals
from rretina.cli.evaluate import print_scores
from rretina.config import parse_assignments

# Flags that stand for a setting: flag, key, type, placeholder, help.
_SETTINGS = (
    ("--data", "data.root", str, "DIR", "labelled scenes, or a folder that crop made"),
    ("--batch-size", "train.batch_size", int, "N", "tiles in one optimizer step, over all replicas"),
    ("--accumulate", "train.accumulate", int, "N", "split each replica's batch into N parts, to save memory"),
    ("--epochs", "train.epochs", float, "N", "the length of the schedule"),
    ("--max-minutes", "train.max_minutes", float, "M", "fit the whole schedule into this much training time"),
    ("--seed", "train.seed", int, "N", "decides the start weights, the sample order and the augmentation"),
    ("--init", "train.init", str, "MODEL", "fine-tune this run or published model, also for other classes"),
    ("--cache", "data.cache", str, "DIR", "where to keep the tiles"),
    ("--train-split", "data.train_split", str, "NAMES", "such as train,val"),
    ("--val-split", "data.val_split", str, "NAME|FRACTION|none", "the scenes to validate on"),
)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, but got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cfg", required=True, help="a config file, or a built-in name such as res50_dota")
    parser.add_argument("--out", type=Path, metavar="RUN", help="the run folder (default: runs/<config name>)")
    for flag, key, kind, placeholder, summary in _SETTINGS:
        parser.add_argument(flag, dest=key, type=kind, metavar=placeholder, help=summary)
    parser.add_argument("--split", dest="data.train_split", metavar="NAMES", help="the same as --train-split")
    parser.add_argument("--steps", type=_count, metavar="N", help="stop at this step, and leave the schedule alone")
    parser.add_argument("--gpus", metavar="0,1", help="the GPUs to use, or none (default: every usable one)")
    parser.add_argument("--cpu-replicas", type=_count, metavar="N", help="run N replicas on the CPU")
    parser.add_argument("--allow-changed-data", action="store_true", help="resume although the training data differs")
    parser.add_argument("--overwrite", action="store_true", help="replace a run that this command cannot resume")
    add_set_flag(parser, "train.precision=float16")
    add_label_flags(parser)


def run(args: argparse.Namespace) -> None:
    flags = {key: vars(args)[key] for _, key, *_ in _SETTINGS if vars(args)[key] is not None}
    settings = parse_assignments(args.set) | flags | label_settings(args)
    try:
        with stop_signals():
            result = rretina.train(
                args.cfg,
                out=args.out,
                steps=args.steps,
                settings=settings,
                gpus=parse_gpus(args.gpus),
                cpu_replicas=args.cpu_replicas,
                allow_changed_data=args.allow_changed_data,
                overwrite=args.overwrite,
            )
    except NeedsNewProcess as restart:
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:], "--accumulate", str(restart.accumulate)])
    if result.evaluation and result.evaluation.to_json()["step"] == result.metrics[-1]["step"]:
        print_scores(result.evaluation)
