"""Loading the library, and living without it, each in a process of its own."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import rretina
from rretina import UserError, geometry

CHECKOUT = Path(__file__).parents[2]
DESCRIBE = "from rretina.geometry import backend; print(backend.describe_backend())"


def python(code, folder=None):
    environment = os.environ | {"RRETINA_BACKEND": "auto"}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.fixture
def unbuilt(tmp_path):
    """A folder that holds the package without its library."""
    skipped = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(Path(rretina.__file__).parent, tmp_path / "rretina", ignore=skipped)
    return tmp_path


def test_numpy_calls_import_no_tensorflow():
    code = """
        import sys, rretina
        from rretina import geometry
        geometry.nms([[0, 0, 1, 1, 0]], [1], 0.5)
        rretina.TargetAssigner(rretina.Config())([[50, 50, 30, 20, 0]], [0])
        print(geometry.backend.describe_backend(), "tensorflow" in sys.modules)
    """
    line = python(code)
    assert line.startswith("native (") and line.endswith("False")


def test_each_cause_of_the_portable_back_end_has_its_remedy(unbuilt):
    assert "not built at install; install a C++17 compiler" in python(DESCRIBE, unbuilt)
    (unbuilt / "setup.py").touch()
    assert "pip install -e ." in python(DESCRIBE, unbuilt)
    (unbuilt / "rretina/geometry/librretina.so").write_text("damaged")
    line = python(DESCRIBE, unbuilt)
    assert line.startswith("portable (the native library does not load") and "\n" not in line


def test_asking_for_a_missing_back_end_says_why(monkeypatch):
    monkeypatch.setenv("RRETINA_BACKEND", "portable")
    with pytest.raises(UserError, match="RRETINA_BACKEND=portable is set"):
        geometry.iou([], [], "native")
    monkeypatch.setenv("RRETINA_BACKEND", "fast")
    with pytest.raises(UserError, match="'fast'"):
        geometry.iou([], [])


@pytest.mark.slow
def test_a_wheel_builds_with_no_compiler(unbuilt):
    pytest.importorskip("setuptools", minversion="77")
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, unbuilt)
    shutil.copytree(CHECKOUT / "cfgs", unbuilt / "cfgs")
    code = """
        import os, zipfile
        from setuptools import build_meta
        os.environ.update(CC="no-compiler", CXX="no-compiler")
        zipfile.ZipFile("dist/" + build_meta.build_wheel("dist")).extractall("installed")
    """
    python(code, unbuilt)
    assert "not built at install" in python(DESCRIBE, unbuilt / "installed")


@pytest.mark.slow
def test_graphs_fall_back_when_the_ops_cannot_be_registered(tmp_path):
    (tmp_path / "libtensorflow_framework.so.2").touch()
    code = """
        import os, tensorflow as tf, rretina
        tf.sysconfig.get_lib = os.getcwd
        assigner = rretina.TargetAssigner(rretina.Config(train={"crop_size": 64}))
        objects = [[30.0, 30, 20, 10, 0]], [0], [False]
        assert (assigner.in_graph(*objects).matches.numpy() == assigner(*objects).matches).all()
        print(rretina.geometry.backend.describe_backend())
    """
    assert python(code, tmp_path).startswith("portable (the native ops do not work in TensorFlow")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits memory through Linux's RLIMIT_AS")
def test_a_failed_allocation_is_an_exception():
    code = """
        import resource, numpy as np, tensorflow as tf
        from rretina.geometry import ops, polygons
        boxes, same = np.ones((100_000, 5)), np.tile([[0.0, 0], [1, 0], [1, 1], [0, 1]], (5_000_000, 1, 1))
        ops.iou(boxes[:9], boxes[:9])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
        try:
            polygons.polygon_nms(same, same[:, 0, 0], 0.5)
        except MemoryError as error:
            print(error)
        try:
            ops.iou(boxes, boxes)
        except tf.errors.ResourceExhaustedError:
            print(float(ops.iou(boxes[:1], boxes[:1])[0, 0]))
    """
    assert python(code).splitlines() == ["rretina's native library ran out of memory.", "1.0"]
