import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import os
from rretina.devices.startup import start_tensorflow
start_tensorflow()
print(os.environ["TF_ENABLE_ONEDNN_OPTS"])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_onednn_is_on_just_where_the_cpu_has_avx512_and_says_nothing():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=True)
    assert int(result.stdout) == ("avx512f" in Path("/proc/cpuinfo").read_text().split())
    assert result.stderr == ""
