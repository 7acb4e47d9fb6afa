"""PyTorch: gradients, operators and tracing. `tracker` is always loaded, and loads the rest when a tensor comes."""
