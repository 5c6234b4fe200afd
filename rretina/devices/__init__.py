"""Internal: choosing and diagnosing devices, and starting TensorFlow."""
