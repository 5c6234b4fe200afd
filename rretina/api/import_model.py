"""What `rretina import` does."""

from collections.abc import Sequence
from pathlib import Path

from rretina._errors import UserError
from rretina._log import logger
from rretina._outputs import OutputDirectory
from rretina.config import Config
from rretina.model.importers.checkpoint import read_checkpoint
from rretina.model.published import PUBLISHED, name_by_hash
from rretina.model.store import save_model


def import_model(
    checkpoint: Path,
    out: Path,
    config: Path | None = None,
    classes: Sequence[str] | None = None,
    overwrite: bool = False,
) -> Config:
    """Write an mmrotate or oriented-det checkpoint as the model directory `out`, and return the model's settings.

    `config` and `classes` replace the original's config and class names.
    """
    for path in checkpoint, config:
        if path and not path.is_file():
            raise UserError(f"There is no file {path}.")
    output = OutputDirectory(out, "import", overwrite, (checkpoint, config))
    output.check_empty()
    name = None if config or classes else name_by_hash(checkpoint)
    description, weights = read_checkpoint(checkpoint, config, classes, PUBLISHED[name].describe() if name else None)
    settings = description.config.updated({"name": name or checkpoint.stem})
    try:
        with output:
            save_model(output.staging_directory, settings, weights)
            output.commit(marker="model.json")
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}.") from None
    if name:
        logger.info(f"This is the published model {name}.")
    else:
        logger.info(
            f"The original resizes each image to fit {' x '.join(map(str, description.resized_to))} px, while rretina "
            "cuts it into tiles. If the training images had another size, give predict that factor with --scales."
        )
    return settings
