"""Products of SciPy's matrices, read as they are and checked on the way, with nothing prepared or kept.

With CSR and CSC a function here runs the kernel that the general path would run, so it gives the same bits. DIA and BSR
are read nowhere else. Unless everything is plainly in order a function returns None, having changed nothing, so errors
come from the general path alone.
"""

import numpy as np

from sparseops._adapters.scipy import compressed_axis, convertible, structured_format
from sparseops._backends.cpu.pattern import first_decrease, first_outside
from sparseops._backends.cpu.products import multiply_blocks, multiply_diagonals
from sparseops._core.dtypes import HALVES, name_of, product_dtype

cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._backends.cpu.products cimport Gather, bool as c_bool, checking_scatter
from sparseops._backends.cpu.runtime cimport address, empty

cnp.import_array()

cdef cnp.dtype INT32 = np.dtype(np.int32), INT64 = np.dtype(np.int64)
cdef frozenset PLAIN_DTYPES = frozenset(map(np.dtype, ("float32", "float64", "complex64", "complex128", "int64")))


cdef bint is_plain(object array, cnp.dtype dtype, int ndim) noexcept:
    """Whether an object is a contiguous NumPy array of that dtype and rank, which a kernel can read as it is."""
    return (
        type(array) is cnp.ndarray and cnp.PyArray_NDIM(array) == ndim and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_EquivTypes(<cnp.dtype>cnp.PyArray_DESCR(array), dtype)
    )


cdef tuple product_shape(int64_t rows, cnp.ndarray x):
    if x.ndim == 1:
        return (rows,)
    return (rows, x.shape[1])


cdef bint is_integer_vector(object array) noexcept:
    """Whether an object is a plain vector of bool or of any integers, which in a product count as int64."""
    if type(array) is not cnp.ndarray or cnp.PyArray_NDIM(array) != 1 or not cnp.PyArray_ISCARRAY_RO(array):
        return False
    return cnp.PyArray_ISINTEGER(array) or cnp.PyArray_ISBOOL(array)


def matmul(a, cnp.ndarray x, out):
    kind = type(a)
    axis = compressed_axis(kind)
    if axis is not None:
        return matmul_unprepared(a.indptr, a.indices, a.data, a.shape, axis, x) if out is None else None
    format = structured_format(kind)
    if format == "dia":
        return diagonals_matmul(a.offsets, a.data, a.shape, False, x, out)
    return blocks_matmul(a.indptr, a.indices, a.data, a.shape, x, out) if format == "bsr" else None


def rmatmul(cnp.ndarray x, a, out):
    """x @ a, as the transpose of a.T @ x.T."""
    format = structured_format(type(a))
    if format is None or not (out is None or type(out) is cnp.ndarray):
        return None
    result, target = None, None if out is None else out.T
    if format == "dia":
        result = diagonals_matmul(a.offsets, a.data, a.shape, True, x.T, target)
    elif name_of(a.dtype) not in HALVES:  # SciPy transposes blocks far more quickly than it converts them.
        result = matmul(convertible(a, "y").T, x.T, target)
    return None if result is None else result.T if out is None else out


cdef int64_t index_at(cnp.ndarray indices, int64_t position) noexcept:
    cdef void *start = address(indices)
    return (<int64_t *>start)[position] if cnp.PyArray_ITEMSIZE(indices) == 8 else (<int *>start)[position]


cdef bint is_sound(cnp.ndarray indptr, int64_t size, int64_t nnz) except -1:
    return (
        indptr.shape[0] == size + 1 and index_at(indptr, 0) == 0 and index_at(indptr, size) == nnz
        and first_decrease(indptr) < 0
    )


def matmul_unprepared(major, minor, data, shape, axis, cnp.ndarray x, cnp.ndarray out=None):
    """The product of a matrix that is seen for the first time. The kernel checks the `minor` indices as it goes.

    `major` is the indptr along `axis`; or, if that is None, each entry's column. An `out` must be a new array of the
    result's shape and dtype, since a bad index leaves it spoilt. With one, 64-bit indices are read as they are.
    """
    cdef bint are_integers = is_integer_vector(x) and is_integer_vector(data)
    if are_integers:
        x = x.astype(INT64, copy=False)
    cdef cnp.dtype dtype = <cnp.dtype>cnp.PyArray_DESCR(x)
    # A product with a matrix usually repays narrowing the indices, which the general path does.
    cdef cnp.dtype index_dtype = INT64 if (x.ndim == 1 or out is not None) and is_plain(minor, INT64, 1) else INT32
    if not (
        dtype in PLAIN_DTYPES and 1 <= x.ndim <= 2 and is_plain(x, dtype, x.ndim) and cnp.PyArray_SIZE(x)
        and is_plain(major, index_dtype, 1) and is_plain(minor, index_dtype, 1)
        and (are_integers or is_plain(data, dtype, 1)) and len(minor) == len(data)
        and len(shape) == 2 and 0 < shape[0] < 2**31 and shape[1] == x.shape[0] < 2**31
    ):
        return None
    if axis is None:
        if len(major) != len(data) or first_outside(major, x.shape[0]) >= 0:
            return None
    elif not is_sound(major, shape[axis], len(data)):
        return None
    if out is None:
        out = empty(product_shape(shape[0], x), dtype)
    cdef c_bool fault = False
    cdef Gather a
    if axis == 0:
        a = Gather(major, minor, x.shape[0], data, dtype, False)
        a.view.fault = &fault
        a.run(x, out)
    else:
        checking_scatter(minor, major, axis is not None, data, x, out, None, &fault)
    return None if fault else out


cdef cnp.dtype structured_dtype(data, int rank, tuple shape, cnp.ndarray x, out):
    """The dtype of a product with a DIA or BSR matrix, whose `data` has that rank; None for the general path."""
    if not (
        type(data) is cnp.ndarray and data.ndim == rank and len(shape) == 2 and shape[0] > 0
        and 1 <= x.ndim <= 2 and x.shape[0] == shape[1] and cnp.PyArray_SIZE(x)
        and cnp.PyArray_ISNUMBER(data) and cnp.PyArray_ISNUMBER(x)
    ):
        return None
    dtype = product_dtype(data.dtype, x.dtype)
    fits = out is None or (
        type(out) is cnp.ndarray and out.shape == product_shape(shape[0], x) and out.dtype == dtype
        and cnp.PyArray_ISWRITEABLE(out) and 0 not in out.strides
    )
    return dtype if fits and dtype in PLAIN_DTYPES else None


cdef cnp.ndarray made_plain(array, cnp.dtype dtype):
    return cnp.PyArray_FROM_OTF(array, dtype.type_num, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST)


cdef cnp.ndarray plain_values(cnp.ndarray data, cnp.dtype dtype, cnp.ndarray x):
    """A matrix's values as a kernel reads them. Times a vector, integers keep their dtype: it widens them."""
    return made_plain(data, data.dtype if x.ndim == 1 and dtype == INT64 else dtype)


cdef cnp.ndarray delivered(cnp.ndarray result, out):
    if out is None:
        return result
    cnp.PyArray_CopyInto(out, result)
    return out


def diagonals_matmul(offsets, data, shape, bint transposed, cnp.ndarray x, out):
    """The product of a DIA matrix of that shape, or of its transpose."""
    shape = shape[::-1] if transposed else shape
    cdef cnp.dtype dtype = structured_dtype(data, 2, shape, x, out)
    if dtype is None or not is_integer_vector(offsets) or len(offsets) != len(data):
        return None
    result = empty(product_shape(shape[0], x), dtype)
    data = plain_values(data, dtype, x)
    multiply_diagonals(made_plain(offsets, INT64), data, transposed, made_plain(x, dtype), result)
    return delivered(result, out)


def blocks_matmul(indptr, indices, data, shape, cnp.ndarray x, out):
    """The product of a BSR matrix."""
    cdef cnp.dtype dtype = structured_dtype(data, 3, shape, x, out)
    if dtype is None or not any([is_plain(indptr, each, 1) and is_plain(indices, each, 1) for each in (INT32, INT64)]):
        return None
    blocks, height, width = data.shape
    if not (
        height and width and shape[0] % height == shape[1] % width == 0 and len(indptr) == shape[0] // height + 1
        and indptr[0] == 0 and indptr[-1] == len(indices) == blocks
        and first_decrease(indptr) < 0 and first_outside(indices, shape[1] // width) < 0
    ):
        return None
    result = empty(product_shape(shape[0], x), dtype)
    multiply_blocks(indptr, indices, plain_values(data, dtype, x), made_plain(x, dtype), result)
    return delivered(result, out)
