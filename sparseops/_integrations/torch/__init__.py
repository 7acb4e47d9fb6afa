"""PyTorch: gradients, operators and tracing. `tracker` is always loaded, and loads the rest at the first tensor."""
