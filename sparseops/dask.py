"""Lazy products of matrices that are too large for one machine, held as Dask arrays of SciPy CSR row blocks."""

from sparseops._integrations.dask import from_scipy, masked_matmul, matmul

__all__ = ["from_scipy", "masked_matmul", "matmul"]
