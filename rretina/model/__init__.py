"""Internal: the network, its box coder, losses and stored form."""
