"""Internal: loading, splitting, checking and converting labelled scenes."""
