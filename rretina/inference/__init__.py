"""Internal: whole-scene prediction and export."""
