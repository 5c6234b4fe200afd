"""Internal: what runs a network on tiles."""
