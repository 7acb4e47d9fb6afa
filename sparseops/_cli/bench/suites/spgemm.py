"""A matrix times its transpose: as a sparse matrix, as a dense array, and at the entries of a mask."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import sparseops as so
from sparseops._cli.bench import cases
from sparseops._cli.bench.checking import Expected, ExpectedMatrix
from sparseops._cli.bench.generated import Csr, canonical, with_values
from sparseops._cli.bench.harness import Bench, Case
from sparseops._cli.bench.results import Table
from sparseops._core.dtypes import DType

CUDA = True

# At scale 1, the left operand ends with the row that reaches this many multiplications, or dense results.
_MOST_TERMS, _MOST_ITEMS = 10_000_000, 4_000_000


def run(bench: Bench) -> Iterator[Table]:
    rows = [
        bench.compare(case)
        for name, a in bench.inputs("stencil", "power-law", scale=1 / 16)
        for dtype in cases.product_dtypes(bench, a)
        for case in cases_of(bench, name, a, dtype)
    ]
    yield Table("Sparse times sparse (the peers need not sort their rows)", rows)


def cases_of(bench: Bench, name: str, a: Csr, dtype: DType) -> Iterator[Case]:
    """The sparse, dense and masked cases of a @ a.T, on new values whose sums do not cancel.

    The mask is the matrix itself, wrapped to the product's width.
    """
    a = cases.rounded(with_values(a, bench.random((a.nnz,), dtype)), dtype)
    if dtype.itemsize == 2:
        bench.note("the peers multiply two sparse half-precision matrices in float32")
    b, m = canonical(a.T), a.shape[0]
    terms = np.append(0, np.diff(b.indptr)[a.indices].cumsum())[a.indptr[:-1]]
    left = a[: max(terms.searchsorted(_MOST_TERMS * bench.scale), 1)]
    top = left[: int(_MOST_ITEMS * bench.scale) // max(m, 1) + 1]
    product = canonical(left @ b)
    mask = canonical(type(a)((left.data, left.indices % max(m, 1), left.indptr), shape=product.shape, copy=True))

    def prepared(*matrices: Csr) -> list[Any]:
        values = (each.data.astype(dtype) for each in matrices)
        return [cases.prepared(bench, *pair) for pair in zip(matrices, values, strict=True)]

    def case(kind: str, expected: Expected, function: Any, *matrices: Csr) -> Case:
        rows, peers = matrices[0].shape[0], bench.peers.offers(kind, *matrices)
        detail = f"{dtype}" if rows == m else f"first {rows:,} rows, {dtype}"
        return Case(kind, name, detail, expected, lambda: partial(function, *prepared(*matrices)), peers, True)

    yield case("spgemm", ExpectedMatrix(product, dtype), so.matmul, left, b)
    dense = product[: top.shape[0]].toarray()
    yield case("dense_spgemm", Expected(dense, dtype), partial(so.matmul, out=bench.put(dense.astype(dtype))), top, b)
    yield case("masked_spgemm", ExpectedMatrix(product.multiply(mask != 0), dtype), so.masked_matmul, left, b, mask)
