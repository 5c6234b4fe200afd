"""Internal: writing models that run without rretina."""
