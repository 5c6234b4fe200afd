"""Recognizing the errors by which TensorFlow reports that a device is out of memory."""

import tensorflow as tf

# On a GPU, only the allocator's own failure is a ResourceExhaustedError. These others come in several classes.
_OUT_OF_MEMORY_MESSAGES = (
    "Dst tensor is not initialized",  # A copy to the device has no destination buffer.
    "No algorithm worked",  # No cuDNN convolution has room for its workspace.
    "All configs failed during profiling",  # The same in XLA's autotuner.
    "OOM when allocating",  # Another replica's allocation failed, which aborted the all-reduce.
)


def is_out_of_memory(error: tf.errors.OpError) -> bool:
    """Whether a smaller batch may avoid `error`."""
    return isinstance(error, tf.errors.ResourceExhaustedError) or any(
        message in error.message for message in _OUT_OF_MEMORY_MESSAGES
    )
