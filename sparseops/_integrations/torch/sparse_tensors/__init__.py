"""PyTorch's own sparse tensors under the switch. Autograd's formulas call the replaced kernels too."""
