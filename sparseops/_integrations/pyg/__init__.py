"""PyTorch Geometric's layers, on our kernels."""
