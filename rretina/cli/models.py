"""`rretina models`."""

import argparse

from rretina.cli._console import print_table, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> None:
    from rretina.model.published import PUBLISHED, TERMS

    rows = []
    classes: dict[str, tuple[str, ...]] = {}
    for name, model in PUBLISHED.items():
        names = model.describe().config.data.classes or ()
        classes.setdefault(model.dataset, names)
        rows.append([name, model.authors, model.dataset, str(len(names)), f"{model.score:.2f}", str(model.megabytes)])
    print_table(["name", "authors", "data", "classes", "AP50", "MB"], rows)
    say("\nAP50 is the authors' published score on the test split. It was not measured with rretina.")
    say("The authors' code is under Apache-2.0. They state no separate licence for the weights.")
    for dataset, names in classes.items():
        say(f"\nTrained on {TERMS[dataset]}: {', '.join(names)}.")
    say(f"\nA model is downloaded on first use: rretina predict {next(iter(PUBLISHED))} scene.tif --out map --draw")
