"""Internal: the input pipeline, the training step and the run."""
