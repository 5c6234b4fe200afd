import os
import subprocess
import sys

# In a process of its own, since the fault corrupts the heap. It shows only on CPUs with AVX-512.
NARROW_SHORTCUTS = """
import numpy as np
import tensorflow as tf
from rretina.model.layers import Conv, Parameters

for channels, side in (4, 32), (8, 64), (12, 33):
    conv = Conv(Parameters(0), "shortcut", channels, 16, 1, 2)
    x = tf.random.stateless_normal((4, side, side, channels), (0, 0))

    @tf.function
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = conv(x, training=True)
        return y, *tape.gradient(y, [conv.kernel, x])

    for _ in range(100):
        y, gradient, _ = run(x)
    np.testing.assert_allclose(y, conv(x), atol=1e-5)
    np.testing.assert_allclose(gradient[0, 0, :, 0], x.numpy()[:, ::2, ::2].sum((0, 1, 2)), atol=1e-2)
"""


def test_a_narrow_strided_shortcut_trains_with_onednn():
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}
    result = subprocess.run([sys.executable, "-c", NARROW_SHORTCUTS], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
