"""Internal: anchors and the anchor-target layer."""
