"""Internal: detection files, map layers and the output directory."""
