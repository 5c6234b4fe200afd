"""Internal: matching, average precision and the report."""
