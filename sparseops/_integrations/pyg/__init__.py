"""PyTorch Geometric's message passing, on our kernels."""
