import lzma
import shutil

import pytest

from rretina.api.import_model import import_model
from tests.model.importers.originals import CASES


@pytest.fixture(scope="session")
def checkpoint_of(tmp_path_factory):
    """A case's name -> its unpacked checkpoint, with oriented-det's config beside it. Do not change them."""
    folder = tmp_path_factory.mktemp("checkpoints")

    def unpack(case):
        path = folder / f"{case}.pth"
        if not path.exists():
            path.write_bytes(lzma.decompress((CASES / case / "checkpoint.pth.xz").read_bytes()))
            for config in (CASES / case).glob("checkpoint.json"):
                shutil.copy(config, path.with_suffix(".json"))
        return path

    return unpack


@pytest.fixture(scope="session")
def imported(checkpoint_of):
    """A case's name -> its model folder. Do not change it."""

    def folder_of(case):
        folder = checkpoint_of(case).with_suffix("")
        if not folder.exists():
            import_model(checkpoint_of(case), folder)
        return folder

    return folder_of
