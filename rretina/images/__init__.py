"""Internal: pixels and georeferencing."""
