"""The functions of torch_scatter 2.1, with that package's rules.

Each function has two implementations. `kernels` runs a call on our kernels, or declines it. The other uses PyTorch's
own operations, which serve every device and dtype, and are all that a scripted, traced or exported program holds.
The public functions, with `sums`, `extremes` and `layout`, keep to the Python that TorchScript reads.
"""
