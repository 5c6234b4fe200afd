import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# A suite started in the background ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share a costly fixture in one process."""
    for item in items:
        group = "trained_run" if "trained_run" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which are not ours to ship."""
    if not os.environ.get("RRETINA_TEST_DATA"):
        pytest.skip("set RRETINA_TEST_DATA to test on real data")
    return Path(os.environ["RRETINA_TEST_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def _private_tile_cache(tmp_path_factory):
    os.environ["RRETINA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def rretina_command():
    """Run `rretina` in a real process, and check its exit status."""

    def run(*words, status=0, env=None, **options):
        command = [sys.executable, "-m", "rretina", *map(str, words)]
        environment = os.environ | (env or {})
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def generated_data(tmp_path_factory):
    """A small DOTA folder of the demo's scenes, with train/ and val/."""
    from rretina.datasets.synthetic import generate_dataset

    folder = tmp_path_factory.mktemp("generated")
    generate_dataset(folder, train_scenes=12, val_scenes=3, seed=1)
    return folder


@pytest.fixture(scope="session")
def trained_run(generated_data, rretina_command, tmp_path_factory):
    """A run folder whose model was trained just long enough to find most planes. Do not change it."""
    run = tmp_path_factory.mktemp("trained") / "run"
    rretina_command("train", "--cfg", "demo", "--data", generated_data, "--out", run, "--epochs", 2.5)
    return run


@pytest.fixture(scope="session")
def small_backbone(tmp_path_factory):
    """Random weights for a ResNet-18 of width 0.125, in timm's file layout."""
    import safetensors.numpy

    from rretina import Config
    from rretina.model.network import build_network
    from tests.samples import network_weights

    config = Config(data={"classes": "a"}, model={"backbone": "resnet18", "backbone_width": 0.125}, train={"seed": 9})
    tensors = {
        name.removeprefix("backbone."): value.transpose(3, 2, 0, 1).copy() if value.ndim == 4 else value
        for name, value in network_weights(build_network(config)).items()
        if name.startswith("backbone.")
    }
    path = tmp_path_factory.mktemp("weights") / "backbone.safetensors"
    safetensors.numpy.save_file(tensors, path)
    return path
