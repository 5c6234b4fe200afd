"""A write that fails names its file. `predict` has tests of its own."""

import subprocess
import sys

import pytest

from tests.predicting import RELEASED, SCENES

resource = pytest.importorskip("resource")


@pytest.mark.parametrize(
    "words",
    [
        ("evaluate", RELEASED / "results", SCENES / "val", "--json"),
        ("merge", RELEASED / "tile_results"),
        ("crop", SCENES / "val"),
    ],
    ids=lambda words: words[0],
)
def test_the_error_names_the_output(words, tmp_path):
    done = subprocess.run(
        [sys.executable, "-B", "-m", "rretina", *words, tmp_path / "out"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50)),
    )
    assert done.returncode == 1 and str(tmp_path / "out") in done.stderr and "Traceback" not in done.stderr
