"""Prepared CSC and COO matrices, transposes and int64 indices, against CSR with int32."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import sparseops as so
from sparseops._cli import cases
from sparseops._cli.bench import Bench, Case
from sparseops._cli.generated import Csr
from sparseops._cli.results import Column, Row, Table
from sparseops._dtypes import DType

CUDA = True

COST = Column("format_cost", "format cost", "our time over that for CSR with int32 indices", worst=max)


def run(bench: Bench) -> Iterator[Table]:
    rows, width = [], max(bench.widths, default=cases.WIDTH)
    for name, a in bench.inputs("rmat", "stencil"):
        for dtype in cases.product_dtypes(bench, a):
            for label, (entries, ours) in _forms(bench, a, dtype).items():
                for make in (
                    partial(cases.product, bench, name, a, None, dtype),
                    partial(cases.product, bench, name, a, width, dtype),
                ):
                    rows.append(_compare(bench, label, make(ours), make()))
                masked = partial(cases.masked_product, bench, name, width=width, dtype=dtype)
                rows.append(_compare(bench, label, masked(entries, form=ours), masked(a)))
    yield Table("Formats", rows)


def _forms(bench: Bench, a: Csr, dtype: DType) -> dict[str, tuple[Any, Callable[[], Any]]]:
    """The same matrix in other forms: SciPy's, for the order of its entries, and a maker of ours."""
    columns, entries, order = a.tocsc(), a.tocoo(), bench.rng.permutation(a.nnz)
    shuffled = type(entries)((a.data[order], (entries.row[order], entries.col[order])), shape=a.shape)
    wide = a.copy()
    wide.indptr, wide.indices = a.indptr.astype(np.int64), a.indices.astype(np.int64)

    def prepare(matrix: Any) -> Any:
        return so.asparse(so.asparse(matrix).with_data(matrix.data.astype(dtype))).to(bench.device.name)

    forms = {"CSC": columns, "COO": entries, "shuffled COO": shuffled, "int64 CSR": wide}
    makers: dict[str, tuple[Any, Callable[[], Any]]] = {label: (m, partial(prepare, m)) for label, m in forms.items()}
    return makers | {"transposed CSR": (columns, lambda: prepare(columns.T).T)}


def _compare(bench: Bench, label: str, case: Case, usual: Case) -> Row:
    case.detail = f"{label}, {case.detail}"
    return bench.against(case, "CSR int32", usual, COST)
