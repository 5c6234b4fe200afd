import os
import shutil
import subprocess
import sys

import pytest

import rretina
from rretina import UserError
from rretina.inference.export import output
from tests.inference.onnx_helpers import RELEASED

RUN = RELEASED / "run"

# A real export in which files cannot grow, as on a full disk.
FULL_DISK = """
import resource, signal, sys
from rretina.cli import main
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
status = main(["export", sys.argv[1], "saved"])
sys.exit(10 * status + main(["export", sys.argv[1], "model.onnx", "--raw", "--overwrite"]))
"""
# A small SavedModel's worth of files, in a process that dies at its n-th move of a file.
KILLED = """
import os, sys
from pathlib import Path
from rretina.inference.export import output
from tests.inference.export.test_output import stand_in
moves, replace = iter(range(int(sys.argv[2]))), os.replace
os.replace = lambda *paths: os._exit(9) if next(moves, None) is None else replace(*paths)
output.save_saved_model(stand_in("killed"), {}, Path(sys.argv[1]))
"""
FILES = ("saved_model.pb", "variables/variables.index")


def stand_in(content):
    def write(folder):
        (folder / "variables").mkdir()
        for name in FILES:
            (folder / name).write_text(content)

    return write


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("target", "format"), [(".", "savedmodel"), ("a", "savedmodel"), ("a", "onnx")])
def test_what_is_not_an_export_is_not_replaced(tmp_path, target, format):
    if format == "onnx":
        pytest.importorskip("tf2onnx")
    (tmp_path / "a").write_text("my notes")
    with pytest.raises(UserError, match=r"not an earlier output|holds other files|is a file"):
        rretina.export(RUN, tmp_path / target, format)
    assert contents(tmp_path) == {"a": b"my notes"}


@pytest.mark.parametrize("edit", ["a class renamed", "rebuilt by another tool"])
def test_an_onnx_export_is_replaced_until_it_is_edited(tmp_path, edit):
    onnx = pytest.importorskip("onnx")
    path = shutil.copy(RELEASED / "model.onnx", tmp_path / "model.onnx")
    for overwrite in True, False:
        rretina.export(RUN, path, raw=True, overwrite=overwrite)
    model = onnx.load(path)
    if edit == "a class renamed":
        model.metadata_props[0].value = model.metadata_props[0].value.replace("plane", "aircraft")
    else:
        entries, model = model.metadata_props, onnx.helper.make_model(model.graph)
        model.metadata_props.extend(entries)
    onnx.save(model, path)
    with pytest.raises(UserError, match=r"model\.onnx was edited"):
        rretina.export(RUN, path, raw=True)
    assert onnx.load(path) == model


@pytest.mark.parametrize("name", ["rretina.json", *FILES])
def test_an_edited_saved_model_is_not_replaced(tmp_path, name):
    output.save_saved_model(stand_in("first"), {}, tmp_path)
    (tmp_path / name).write_text("edited")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"{name} was edited"):
        rretina.export(RUN, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("moves", range(3))
def test_a_killed_export_is_never_a_mixture_and_can_be_rerun(tmp_path, moves, earlier):
    if earlier:
        output.save_saved_model(stand_in("first"), {}, tmp_path)
    child = subprocess.run([sys.executable, "-c", KILLED, tmp_path, str(moves)], cwd=RELEASED.parents[2])
    assert child.returncode == 9
    if (tmp_path / FILES[0]).exists():
        assert len({(tmp_path / name).read_text() for name in FILES}) == 1

    output.check_saved_model_output(tmp_path)
    output.save_saved_model(stand_in("rerun"), {}, tmp_path)
    files = contents(tmp_path)
    assert set(files) == {*FILES, "rretina.json", ".rretina.sqlite"}
    assert {files[name] for name in FILES} == {b"rerun"}


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file sizes")
def test_a_full_disk_names_the_path_and_keeps_the_earlier_export(tmp_path):
    pytest.importorskip("onnx")
    shutil.copy(RELEASED / "model.onnx", tmp_path)
    before = contents(tmp_path)
    child = subprocess.run([sys.executable, "-c", FULL_DISK, RUN], cwd=tmp_path, capture_output=True, text=True)
    assert child.returncode == 22, child.stderr
    assert child.stderr.splitlines() == [
        f"error: Cannot write {name}: File too large." for name in ("saved", "model.onnx")
    ]
    assert contents(tmp_path) == before
