"""The kernel calls of a network's layers, as objects that the fast path can call again on other arrays.

Each object takes the weight's values, the input, the bias or None, and the result, all aligned and of one dtype.
"""

from sparseops._backends.interface import Epilogue

cimport cython
cimport numpy as cnp

from sparseops._backends.cpu.products cimport Gather
from sparseops._backends.cpu.runtime cimport empty

cnp.import_array()


cdef object adding(cnp.ndarray bias):
    """The epilogue that adds an item of the bias to each row of a product."""
    return None if bias is None else tuple.__new__(Epilogue, (1, 1, bias))


@cython.final
cdef class Linear:
    """out = input @ matrix.T + bias, for C-contiguous arrays. Kernels see the transposes of the input and `out`."""

    cdef cnp.ndarray indptr, indices
    cdef object tiling
    cdef tuple input_shape, out_shape  # As matrices with a row for each token.
    cdef bint transposes  # Whether the kernel needs copies with a column for each token.

    def __init__(self, rows, tiling, tuple input_shape, bint transposes):
        self.indptr, self.indices, self.tiling, self.transposes = rows.indptr, rows.indices, tiling, transposes
        self.input_shape, self.out_shape = input_shape, (input_shape[0], len(rows.indptr) - 1)

    def __call__(self, cnp.ndarray values, cnp.ndarray input, cnp.ndarray bias, cnp.ndarray out):
        cdef Gather gather = Gather(self.indptr, self.indices, self.input_shape[1], values, out.dtype, False)
        cdef cnp.ndarray x = cnp.PyArray_Transpose(cnp.PyArray_Reshape(input, self.input_shape), NULL)
        cdef cnp.ndarray result = cnp.PyArray_Transpose(cnp.PyArray_Reshape(out, self.out_shape), NULL)
        gather.tiling = self.tiling
        if self.transposes:
            by_rows = empty(self.out_shape[::-1], out.dtype)
            gather.run(cnp.PyArray_GETCONTIGUOUS(x), by_rows, adding(bias))
            cnp.PyArray_CopyInto(result, by_rows)
        else:
            gather.run(x, result, adding(bias))


@cython.final
cdef class Convolution:
    """The convolution of images. `out` is C-contiguous, and its channels may be its last axis."""

    cdef object tiles, windows
    cdef bint channels_last

    def __init__(self, tiles, windows, bint channels_last):
        self.tiles, self.windows, self.channels_last = tiles, windows, channels_last

    def __call__(self, cnp.ndarray values, cnp.ndarray images, cnp.ndarray bias, cnp.ndarray out):
        result = out.transpose(0, 3, 1, 2) if self.channels_last else out
        self.tiles.convolve(values, images, self.windows, adding(bias), result)
