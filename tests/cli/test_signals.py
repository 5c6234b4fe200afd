import signal
import subprocess
import sys

# Key stretching stands for a long step: native code that frees the GIL and never looks for signals.
LONG_STEP = """
import hashlib
from rretina.cli._signals import stop_signals
from rretina.training.interrupts import run_until_interrupted
def step(interrupted):
    print("stepping", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
with stop_signals():
    run_until_interrupted(step)
"""


def test_ctrl_c_is_answered_in_mid_step_and_a_second_one_does_not_wait():
    process = subprocess.Popen([sys.executable, "-c", LONG_STEP], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        assert process.stdout.readline() == b"stepping\n"
        process.send_signal(signal.SIGINT)
        assert b"Saving after this step" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
    finally:
        process.kill()
