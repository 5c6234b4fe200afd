import ctypes.util
import importlib.util
import shutil
import subprocess
import sys
from importlib import metadata

import pytest

# Enough of a driver with one GPU, which honours CUDA_VISIBLE_DEVICES, for TensorFlow to go on to its libraries.
STAND_IN_DRIVER = """
#include <stdlib.h>
static int hidden(void) { const char *seen = getenv("CUDA_VISIBLE_DEVICES"); return seen && *seen != '0'; }
int cuInit(unsigned flags) { return hidden() ? 100 : 0; }
int cuDeviceGetCount(int *count) { *count = !hidden(); return 0; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int nvmlInit_v2(void) { return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = 8; return 0; }
int cuDeviceGetName(char *name, int size, int device) { *name = 0; return 0; }
int cuDeviceGetPCIBusId(char *name, int size, int device) { *name = 0; return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 1 << 30; return 0; }
"""


@pytest.mark.slow
def test_the_report_has_versions_the_back_end_and_a_tried_cpu(rretina_command):
    report = rretina_command("doctor", env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    lines = dict(line.split(maxsplit=1) for line in report.splitlines())
    assert lines["numpy"] == metadata.version("numpy")
    assert lines["geometry"].startswith(("native (", "portable ("))
    assert lines["CPU:0"].startswith("works") and lines["GPU"].startswith("none. ")


@pytest.mark.parametrize(
    ("source", "cause"),
    [("raise ImportError('DLL load failed')", "ImportError: DLL load failed"), ("import os; os.abort()", "Abort")],
)
def test_a_tensorflow_that_cannot_be_imported_is_reported(rretina_command, tmp_path, source, cause):
    (tmp_path / "tensorflow.py").write_text(source)
    result = rretina_command("doctor", status=1, env={"PYTHONPATH": str(tmp_path)})
    assert f"TensorFlow cannot be imported: {cause}" in result.stdout
    assert f"numpy {metadata.version('numpy')}" in result.stdout and "pip install -c constraints.txt" in result.stdout
    assert "geometry" in result.stdout and "Traceback" not in result.stdout + result.stderr


@pytest.mark.slow
def test_a_missing_cuda_library_and_a_hidden_gpu_are_told_apart(rretina_command, tmp_path):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the stand-in driver needs Linux and a C compiler")
    if importlib.util.find_spec("nvidia") or ctypes.util.find_library("cudnn"):
        pytest.skip("the CUDA libraries are installed")
    for name in "libcuda.so.1", "libnvidia-ml.so.1":
        build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name]
        subprocess.run(build, input=STAND_IN_DRIVER, text=True, check=True)
    driver = {"LD_LIBRARY_PATH": str(tmp_path)}

    report = rretina_command("doctor", env=driver | {"CUDA_VISIBLE_DEVICES": "0"}).stdout
    if "CPU-only" in report:
        pytest.skip("this TensorFlow is a CPU-only build")
    assert "TensorFlow cannot load" in report and "libcudnn.so" in report and "tensorflow[and-cuda]" in report

    script = "from rretina.devices.diagnosis import explain, gather_facts; print(explain(gather_facts('cuda')))"
    hidden = subprocess.check_output([sys.executable, "-c", script], env=driver | {"CUDA_VISIBLE_DEVICES": "-1"})
    assert b"hidden: CUDA_VISIBLE_DEVICES='-1'" in hidden
