import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rretina
from rretina import geometry

ROOT = Path(__file__).parent.parent

# Each part may import the helpers that start with an underscore, `config`, and those named here.
MAY_IMPORT = {
    "config": set(),
    "geometry": set(),
    "images": {"geometry"},
    "visualize": {"images", "geometry"},
    "structures": {"visualize", "images", "geometry"},
    "datasets": {"structures", "images", "geometry"},
    "tiles": {"datasets", "structures", "images", "geometry"},
    "results": {"datasets", "structures", "images", "geometry"},
    "evaluation": {"datasets", "structures", "visualize", "images", "geometry"},
    "devices": {"geometry"},
    "targets": {"structures", "geometry"},
    "model": {"targets", "geometry"},
    "inference": {"model", "targets", "devices", "results", "tiles", "structures", "images", "geometry"},
}
MAY_IMPORT["training"] = set(MAY_IMPORT)
MAY_IMPORT["api"] = set(MAY_IMPORT)
MAY_IMPORT["cli"] = set(MAY_IMPORT)
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "rretina").rglob("*.py")
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}: relative imports would hide from this test"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_part_has_a_rule():
    parts = {name.split(".")[1] for name in MODULES if "." in name}
    assert {part for part in parts if not part.startswith("_")} == set(MAY_IMPORT)


@pytest.mark.parametrize("module", [name for name in MODULES if name not in ("rretina", "rretina.__main__")])
def test_imports_point_one_way(module):
    part = module.split(".")[1]
    used = {name.split(".")[1] for name in imported_names(MODULES[module]) if name.startswith("rretina.")}
    allowed = MAY_IMPORT[part] | {part, "config"} if part in MAY_IMPORT else set()
    assert {name for name in used if not name.startswith("_")} <= allowed


def test_no_modules_import_each_other_in_a_circle():
    def imported_modules(path):
        found = (name if name in MODULES else name.rpartition(".")[0] for name in imported_names(path))
        return {name for name in found if name in MODULES and MODULES[name].name != "__init__.py"}

    graphlib.TopologicalSorter({name: imported_modules(path) for name, path in MODULES.items()}).prepare()


def test_only_the_commands_print_exit_or_handle_signals():
    forbidden = re.compile(r"(?<![\w.])(print|exit)\(|sys\.exit\(|os\._exit\(|os\.exec|signal\.signal\(|SystemExit")
    found = {name for name, path in MODULES.items() if forbidden.search(path.read_text(encoding="utf-8"))}
    # The probe prints in a child process of its own, and the cluster gives back a handler that TensorFlow took.
    assert {name for name in found if not name.startswith("rretina.cli")} == {
        "rretina.__main__",
        "rretina.devices.probe",
        "rretina.training.distributed",
    }


def test_only_model_and_config_name_a_detector_or_backbone():
    names = re.compile(r"retina_?net|rtmdet|resnet|mobilenet|convnext|cspnext", re.IGNORECASE)
    matches = {name for name, path in MODULES.items() if names.search(path.read_text(encoding="utf-8"))}
    assert "rretina.config" in matches
    assert {name for name in matches if not name.startswith("rretina.model")} == {"rretina.config"}


def test_the_public_names_are_the_promised_ones():
    classes = {"Callback", "Config", "Detections", "Detector", "TargetAssigner", "UserError"}
    functions = {"load_config", "train", "evaluate", "check", "convert", "crop", "merge", "export", "predict"}
    functions |= {"calibrate", "register_backbone", "register_box_loss"}
    assert set(rretina.__all__) == {"DOTA_CLASSES", *classes, *functions}
    assert set(geometry.__all__) == {"iou", "nms", "boxes_to_polygons", "polygons_to_boxes"}


def test_help_does_not_import_tensorflow():
    script = """
import contextlib, sys
from rretina.cli import _COMMANDS, main
for words in [[], *([name] for name in _COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
sys.exit("tensorflow" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "--max-minutes" in result.stdout


@pytest.mark.parametrize("name", ["train", "crop", "merge", "evaluate", "predict"])
def test_a_tool_is_its_command_from_any_folder(name, tmp_path):
    command = [sys.executable, ROOT / "tools" / f"{name}.py", "--help"]
    assert f"usage: rretina {name}" in subprocess.check_output(command, cwd=tmp_path, text=True)
