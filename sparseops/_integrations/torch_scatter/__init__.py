"""The functions of torch_scatter 2.1, with that package's rules.

Each has two ways to one result. `kernels` runs a call on our kernels, or declines it. The other way is PyTorch's own
operations, which serve every device and dtype, and are all that a scripted, traced or exported program holds.
The public functions, with `sums`, `extremes` and `layout`, keep to the Python that TorchScript reads.
"""
