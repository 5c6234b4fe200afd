"""Internal: the tile grid, cropping, the manifest and merging."""
