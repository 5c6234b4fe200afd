import shutil
from pathlib import Path

import pytest


@pytest.fixture
def released(request, tmp_path, monkeypatch):
    """Work in a copy of what a release wrote: the first one, unless the test names another."""
    name = getattr(request, "param", "v1")
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(name), tmp_path / name))
    return tmp_path / name
