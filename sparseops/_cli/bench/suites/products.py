"""mv, matmul and masked_matmul on prepared matrices, and SciPy matrices passed directly."""

from collections.abc import Iterator
from dataclasses import replace

from sparseops._cli.bench import cases
from sparseops._cli.bench.generated import Csr
from sparseops._cli.bench.harness import WIDTH, Bench, Case
from sparseops._cli.bench.results import Row, Table
from sparseops._core.dtypes import DType

CUDA = True

_TABLES = {
    "A prepared sparse matrix times a vector, and times a dense matrix": ("mv", "matmul"),
    "A dense product at the sparse matrix's entries only": ("masked_matmul",),
    "SciPy's own matrix passed to so.matmul, and so checked on every call": ("direct",),
}


def run(bench: Bench) -> Iterator[Table]:
    rows: list[Row] = []
    for name, a in bench.inputs("power-law"):
        for dtype in cases.product_dtypes(bench, a):
            rows += [bench.compare(make()) for make in cases.products(bench, name, a, dtype)]
            if dtype.itemsize == 2:
                bench.note("SciPy and NumPy do the sparse half-precision jobs in float32")
            elif bench.on_cpu:
                matrix = cases.rounded(a, dtype)
                for width in (None, *(bench.widths or [WIDTH])):
                    rows += [bench.compare(_direct(bench, name, each, width, dtype)) for each in (matrix, matrix.T)]
    # Each table has other peers.
    for title, operations in _TABLES.items():
        if chosen := [row for operation in operations for row in rows if row.operation == operation]:
            yield Table(title, chosen)


def _direct(bench: Bench, name: str, a: Csr, width: int | None, dtype: DType) -> Case:
    """The case of a SciPy matrix passed as it is. Only SciPy competes: the other peers need their own form."""
    case = cases.product(bench, name, a, width, dtype)
    detail = f"{a.format} {'vector, ' * (width is None)}{case.detail}"
    return replace(case, operation="direct", detail=detail, ours=lambda: case.ours(lambda: a), prepares=False).only(
        "scipy"
    )
