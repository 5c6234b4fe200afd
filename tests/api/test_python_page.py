"""The examples of docs/python.md, run as they stand, in a new process and off its main thread."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released/v1"
OFF_THE_MAIN_THREAD = """
import concurrent.futures, signal, sys
handlers = lambda: [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
before = handlers()
concurrent.futures.ThreadPoolExecutor().submit(exec, sys.stdin.read(), {}).result()
assert handlers() == before
"""


@pytest.mark.slow
def test_the_examples_run_and_log_only_our_own_lines(tmp_path):
    pytest.importorskip("tf2onnx")
    shutil.copytree(RELEASED / "scenes", tmp_path / "data/DOTA")
    shutil.copytree(RELEASED / "tile_results", tmp_path / "tile-results")
    shutil.copy(RELEASED / "scenes/val/images/s4.jpg", tmp_path / "scene.png")
    # A file of the recipe's name goes before the recipe. This one fine-tunes a tiny model, with no download.
    config = json.loads((RELEASED / "run/config.json").read_text())
    config["train"] |= {"init": str(RELEASED / "run"), "batch_size": 1, "learning_rate": 1e-5}
    (tmp_path / "res18_dota_cpu").write_text(f"import rretina\nconfig = rretina.Config(**{config!r})")

    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    command = [sys.executable, "-c", OFF_THE_MAIN_THREAD]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = subprocess.run(
        command, input="".join(examples), cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr

    trained, counts, scored, objects, *crops, merged, exported = result.stdout.splitlines()
    path, _, validated = trained.split()
    assert path == "runs/a" and float(validated) == float(scored.split()[0]) > 0.5
    assert "'vehicle'" in counts and "'s4'" in merged and exported == "model.onnx"
    assert int(objects) == sum(len(path.read_text().splitlines()) for path in RELEASED.glob("scenes/*/labelTxt/*"))
    assert crops == ["tiles/train 4", "tiles/val 2"]
    assert all(
        (tmp_path / name).is_file() for name in ("detections.jpg", "detections.csv", "report.html", "model.onnx")
    )
    assert "Trained to step 100" in result.stderr
    assert not re.search(r"absl|tensorflow|cpu_feature|oneDNN|tf2onnx", result.stderr), result.stderr
