"""Other libraries' arrays and sparse matrices: recognising one, viewing its memory, and making one like it.

An adapter registers itself as it is imported, and imports its library only once a caller has passed one of its arrays.
"""

from sparseops._adapters import scipy, torch, torch_sparse

__all__ = ["scipy", "torch", "torch_sparse"]
