"""Internal: the built-in backbones, one module for each family. `config.BUILT_IN_BACKBONES` lists them."""
