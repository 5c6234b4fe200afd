"""Other projects' checkpoints as our settings and weights. This needs neither PyTorch nor TensorFlow."""
