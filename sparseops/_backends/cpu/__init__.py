"""The CPU back end: Cython modules that release the GIL around the kernels of src_c, and the plans for them."""
