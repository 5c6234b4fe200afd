"""Internal: from scenes to batches of augmented samples."""
