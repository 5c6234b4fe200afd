import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.predicting import RUN, SCENE

ROOT = Path(__file__).parent.parent


def test_constraints_pin_every_tested_requirement():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [text for name in ("dev", "geo", "onnx", "openvino") for text in project["optional-dependencies"][name]]
    for requirement in map(Requirement, project["dependencies"] + extras):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_setup_refuses_newer_python_with_reason():
    script = """if True:
        import runpy, sys, setuptools.command.bdist_wheel, setuptools.command.build_ext
        sys.version_info = (3, 15, 1)
        runpy.run_path("setup.py")
    """
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1 and re.match("rretina requires Python 3.14.*TensorFlow has no build", result.stderr)


def test_create_venv_falls_back_to_uv_and_preserves_existing_environment(tmp_path):
    (tmp_path / "uv").write_text('#!/bin/sh\necho "uv $@"\n')
    (tmp_path / "uv").chmod(0o755)
    command = [shutil.which("sh"), ROOT / "tools/create_venv.sh", tmp_path / "venv", "3.99", sys.executable]
    output = subprocess.check_output(command, env={"PATH": str(tmp_path)}, text=True)
    assert output.endswith(f"uv venv --no-project --seed --python 3.99 {tmp_path / 'venv'}\n")

    (tmp_path / "venv").mkdir()
    (tmp_path / "venv/pyvenv.cfg").touch()
    result = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 2 and "does not use Python 3.99" in result.stderr


@pytest.mark.parametrize(
    "arguments", [("train", "--cfg", "demo"), ("predict", RUN, SCENE, "--out", "out"), ("export", RUN, "exported")]
)
def test_command_reports_tensorflow_import_failure_in_one_line(rretina_command, tmp_path, arguments):
    (tmp_path / "tensorflow.py").write_text(
        "import os; os.write(2, b'noise'); raise AttributeError('no _tf_api_names')"
    )
    search_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    result = rretina_command(*arguments, status=2, env={"PYTHONPATH": search_path}, cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert re.search(r"AttributeError: no _tf_api_names.*Python 3\.14.*tensorflow 2\.\d+.*numpy 2\..*pip install", line)
