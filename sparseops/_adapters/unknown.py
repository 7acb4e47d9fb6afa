"""Sparse objects of libraries that have no adapter. NumPy would read one item by item, or make it dense."""

import numpy as np

from sparseops._adapters.registry import SPARSE_LIBRARIES

_PLAIN = (np.ndarray, np.generic, list, tuple, int, float, complex)
_MARKERS = ("nnz", "nse", "nvals", "dense_shape", "todense", "to_dense", "toarray", "tocsr", "tocoo", "to_csr")


def looks_sparse(a: object) -> bool:
    """Whether an object has the name or an attribute of a sparse type. A table's columns do not count as attributes."""
    if isinstance(a, _PLAIN):
        return False
    own = getattr(a, "__dict__", ())
    return "sparse" in type(a).__name__.lower() or any(each in own or hasattr(type(a), each) for each in _MARKERS)


def refuse_unknown_sparse(a: object, name: str) -> None:
    """Raise if an argument is sparse, and neither ours nor of a library with an adapter."""
    packages = [each.__module__.partition(".")[0] for each in type(a).__mro__]
    if not looks_sparse(a) or "sparseops" in packages or hasattr(a, "__dlpack__"):  # Dense tensors have markers too.
        return
    if not any(hasattr(a, each.marker_attribute) and each.recognises(a) for each in SPARSE_LIBRARIES):
        raise TypeError(
            f"{name} is a {type(a).__name__} of {packages[0]}, a sparse type that sparseops does not know. Convert it "
            "to a SciPy sparse array, or pass its arrays to sparseops.CSR or sparseops.COO."
        )
