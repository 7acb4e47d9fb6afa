"""Prepared CSC and COO matrices, transposes and int64 indices, against CSR with int32."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import sparseops as so
from sparseops._cli.bench import cases
from sparseops._cli.bench.generated import Csr, with_values
from sparseops._cli.bench.harness import Bench
from sparseops._cli.bench.results import Column, Table

CUDA = True

COST = Column("format_cost", "format cost", "our time over that for CSR with int32 indices", worst=max)

_TRANSPOSED = "transposed CSR"


def run(bench: Bench) -> Iterator[Table]:
    rows = []
    for name, a in bench.inputs("rmat", "stencil"):
        forms = _forms(bench, a)
        for dtype in cases.product_dtypes(bench, a):
            for make in cases.products(bench, name, a, dtype):
                usual = make()  # All forms share its dense operands, whose place in memory affects the time.
                for label, form in forms.items():
                    prepare = partial(_prepare, bench, form, a.data[form.data].astype(dtype), label == _TRANSPOSED)
                    case = replace(usual, detail=f"{label}, {usual.detail}", ours=partial(usual.ours, prepare))
                    if usual.operation == "masked_matmul":
                        case.expected = replace(usual.expected, values=usual.expected.values[form.data])
                    rows.append(bench.against(case, "CSR int32", usual, COST))
    yield Table("Formats", rows)


def _forms(bench: Bench, a: Csr) -> dict[str, Any]:
    """The pattern in SciPy's other forms. Their values are each entry's position in `a`."""
    wide = with_values(a, np.arange(a.nnz))
    columns, entries, order = wide.tocsc(), wide.tocoo(), bench.rng.permutation(a.nnz)
    shuffled = type(entries)((order, (entries.row[order], entries.col[order])), shape=a.shape)
    wide.indptr, wide.indices = a.indptr.astype(np.int64), a.indices.astype(np.int64)
    return {"CSC": columns, _TRANSPOSED: columns.T, "COO": entries, "shuffled COO": shuffled, "int64 CSR": wide}


def _prepare(bench: Bench, form: Any, values: Any, transpose: bool) -> Any:
    matrix = so.asparse(so.asparse(form).with_data(values)).to(bench.device.name)
    return matrix.T if transpose else matrix
