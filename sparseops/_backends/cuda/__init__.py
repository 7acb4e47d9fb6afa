"""The CUDA back end: launches of the kernels of src_cuda."""
