"""A product plus a dense input of its shape."""

from collections.abc import Iterator
from functools import partial

import sparseops as so
from sparseops._cli.bench import cases
from sparseops._cli.bench.checking import Expected, widened
from sparseops._cli.bench.generated import Csr
from sparseops._cli.bench.harness import WIDTH, Bench, Case
from sparseops._cli.bench.results import Table
from sparseops._core.dtypes import DType

CUDA = True


def run(bench: Bench) -> Iterator[Table]:
    rows = [
        bench.compare(_case(bench, name, a, width, dtype))
        for name, a in bench.inputs("power-law")
        for dtype in cases.product_dtypes(bench, a)
        for width in bench.widths or [WIDTH]
    ]
    yield Table("A sparse matrix times a dense one, plus another", rows)


def _case(bench: Bench, name: str, a: Csr, width: int, dtype: DType) -> Case:
    a, (addend, x) = cases.rounded(a, dtype), (bench.random((size, width), dtype) for size in a.shape)
    expected = Expected(a @ widened(x) + widened(addend), dtype, abs(a) @ abs(widened(x)) + abs(widened(addend)))
    input, dense, values = bench.put(addend), bench.put(x), a.data.astype(dtype)
    return Case(
        "addmm",
        name,
        f"width {width}, {dtype}",
        expected,
        lambda: partial(so.addmm, input, cases.prepared(bench, a, values), dense),
        bench.peers.offers("addmm", a, x, addend),
        prepares=True,
        traffic=cases.pattern_bytes(a) + values.nbytes + x.nbytes + 2 * addend.nbytes,
    )
