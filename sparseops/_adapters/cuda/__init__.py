"""The adapters of CUDA arrays. Each also allocates from its library, and knows that library's current stream."""

# The adapters register in this order, and `producers` takes whatever the others leave.
from sparseops._adapters.cuda import cupy, gpuarray, producers

__all__ = ["cupy", "gpuarray", "producers"]
