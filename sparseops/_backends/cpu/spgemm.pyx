"""The kernels of sparse times sparse. src_c/spgemm/spgemm.h has their contracts."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._backends.cpu.runtime cimport address, build_for, dtype_code, require_memory, so_team, team

cnp.import_array()


cdef extern from "spgemm/spgemm.h" nogil:
    ctypedef struct so_rows:
        const void *indptr
        const void *indices
        const void *values
        int64_t rows, columns, nnz

    ctypedef struct so_cut:
        double terms
        int64_t tasks
        int64_t *first_entry

    ctypedef struct so_product:
        so_rows a, b
        so_cut *cut

    ctypedef struct so_result:
        void *indptr
        void *indices
        void *values

    ctypedef struct so_draft:
        void *indices
        void *values
        int64_t room

    ctypedef struct so_selection:
        const void *threshold
        bint by_column

    ctypedef struct so_spgemm_counting:
        bint (*cut)(const so_team *, const so_product *, double) noexcept nogil
        bint (*count)(const so_team *, const so_product *, int64_t, int64_t, void *) noexcept nogil

    ctypedef struct so_spgemm_kernels:
        const so_spgemm_counting *counting
        bint (*draft)(const so_team *, const so_product *, bint, const so_draft *, void *) noexcept nogil
        bint (*multiply)(const so_team *, const so_product *, bint, const so_draft *, const so_result *) noexcept nogil
        bint (*dense)(const so_team *, const so_product *, void *) noexcept nogil
        bint (*masked)(const so_team *, const so_product *, const so_rows *, void *) noexcept nogil
        bint (*masked_dots)(const so_team *, const so_product *, const so_rows *, void *) noexcept nogil
        bint (*select)(const so_team *, const so_product *, const so_selection *, const so_result *) noexcept nogil

    enum: SO_INT64
    const so_spgemm_kernels ***so_spgemm


cdef so_rows rows_of(matrix) except *:
    cdef cnp.ndarray indptr, indices, values
    indptr, indices, values, columns = matrix
    return so_rows(address(indptr), address(indices), address(values), indptr.shape[0] - 1, columns, indices.shape[0])


cdef class Product:
    """a @ b, cut into tasks. A matrix is (indptr, indices, values or None, columns), checked and contiguous."""

    cdef so_product product
    cdef so_cut cut
    cdef so_draft drafted
    cdef object draft_arrays
    cdef int build
    cdef readonly object a, b

    def __init__(self, a, b, double row_cost=0):
        cdef bint done
        self.set_operands(a, b)
        with nogil:
            done = self.counting().cut(team, &self.product, row_cost)
        require_memory(done)

    def set_operands(self, a, b):
        """Set the matrices. Later ones have the first ones' patterns, with other values or another index type."""
        self.a, self.b = a, b
        self.product = so_product(rows_of(a), rows_of(b), &self.cut)
        self.build = build_for(a[0])

    @property
    def terms(self):
        return self.cut.terms

    @property
    def size(self):
        """The number of entries, as the last count left it."""
        return self.cut.first_entry[self.cut.tasks]

    cdef const so_spgemm_counting *counting(self) noexcept nogil:
        return so_spgemm[self.build][<int>SO_INT64].counting

    cdef const so_spgemm_kernels *kernels(self, cnp.ndarray values) except NULL:
        return so_spgemm[self.build][dtype_code(<cnp.dtype>cnp.PyArray_DESCR(values))]

    def count(self, int64_t row_limit, int64_t limit, cnp.ndarray indptr):
        cdef bint done
        with nogil:
            done = self.counting().count(team, &self.product, row_limit, limit, address(indptr))
        require_memory(done)

    def draft(self, bint drop_zeros, cnp.ndarray indptr, cnp.ndarray indices, cnp.ndarray values):
        """Work out the rows that fit the scratch `indices` and `values`, which the product keeps alive."""
        cdef const so_spgemm_kernels *kernels = self.kernels(values)
        cdef bint done
        self.drafted, self.draft_arrays = so_draft(address(indices), address(values), len(values)), (indices, values)
        with nogil:
            done = kernels.draft(team, &self.product, drop_zeros, &self.drafted, address(indptr))
        require_memory(done)

    def multiply(self, bint drop_zeros, cnp.ndarray indptr, cnp.ndarray indices, cnp.ndarray values):
        cdef const so_spgemm_kernels *kernels = self.kernels(values)
        cdef so_result result = so_result(address(indptr), address(indices), address(values))
        cdef bint done
        with nogil:
            done = kernels.multiply(team, &self.product, drop_zeros, &self.drafted, &result)
        require_memory(done)

    def select(
        self, cnp.ndarray threshold, bint by_column, cnp.ndarray indptr, cnp.ndarray indices, cnp.ndarray values
    ):
        cdef const so_spgemm_kernels *kernels = self.kernels(threshold if values is None else values)
        cdef so_selection selection = so_selection(address(threshold), by_column)
        cdef so_result result = so_result(address(indptr), address(indices), address(values))
        cdef bint done
        with nogil:
            done = kernels.select(team, &self.product, &selection, &result)
        require_memory(done)

    def dense(self, cnp.ndarray out):
        cdef const so_spgemm_kernels *kernels = self.kernels(out)
        cdef bint done
        with nogil:
            done = kernels.dense(team, &self.product, address(out))
        require_memory(done)

    def masked(self, third, bint by_dots, cnp.ndarray out):
        cdef const so_spgemm_kernels *kernels = self.kernels(out)
        cdef so_rows rows = rows_of(third)
        cdef bint done
        with nogil:
            if by_dots:
                done = kernels.masked_dots(team, &self.product, &rows, address(out))
            else:
                done = kernels.masked(team, &self.product, &rows, address(out))
        require_memory(done)
