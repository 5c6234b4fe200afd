"""Internal: one module for each label format."""
