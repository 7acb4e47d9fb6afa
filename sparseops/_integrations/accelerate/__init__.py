"""Running the products of SciPy's own matrices on our kernels."""
