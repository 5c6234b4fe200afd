import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.slow
def test_the_gpu_benchmark_runs_on_logical_cpus():
    words = ["--cfg", "demo", "--cpu-replicas", "2", "--precisions", "float32", "--steps", "4"]
    result = subprocess.run([sys.executable, BENCHMARKS / "gpu.py", *words], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    step, one, two = (line.strip("| ").split(" | ") for line in result.stdout.splitlines() if "| float32" in line)
    assert step[0] == "float32 on 2"
    assert float(step[1]) < 1e-5
    assert float(step[2]) < 1e-3
    assert (one[1:3], two[1:3]) == (["1", "8"], ["2", "16"])
    for row in one, two:
        assert float(row[3]) > 0
        assert 0 <= float(row[5].rstrip("%")) <= 100
        assert float(row[6]) > 0


def test_a_wrong_or_skipped_step_does_not_match(monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import gpu

    right = gpu.Step(2.0, np.array([3.0, 4.0]))
    steps = iter([right, right, gpu.Step(2.0, np.array([4.0, -3.0])), gpu.Step(np.nan, np.zeros(2))])
    monkeypatch.setattr(gpu, "in_new_process", lambda *_: next(steps))
    config = gpu.rretina.load_config("demo")
    assert not gpu.check_steps(config, gpu.Devices(1, True), ["float32", "float16", "bfloat16"])
    assert [line.split()[-2] for line in capsys.readouterr().out.splitlines()[-3:]] == ["matches", "DIFFERS", "DIFFERS"]
