"""scatter and segment, with a row for each entry of a matrix: grouped by its columns, and by its rows."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import sparseops as so
from sparseops._cli.bench import cases
from sparseops._cli.bench.checking import Expected
from sparseops._cli.bench.generated import Csr
from sparseops._cli.bench.harness import WIDTH, Bench, Case
from sparseops._cli.bench.peers import with_numpy
from sparseops._cli.bench.results import Table
from sparseops._core.dtypes import INT64, DType

CUDA = True


def run(bench: Bench) -> Iterator[Table]:
    jobs = list(product(("scatter", "segment"), ("sum", "max"), bench.widths or [1, WIDTH], cases.graph_dtypes(bench)))
    inputs = bench.inputs("power-law", scale=1 / 4)
    rows = [bench.compare(case_of(bench, name, a, *job)) for name, a in inputs for job in jobs]
    yield Table("Rows reduced in groups, which no library may prepare beforehand", rows)


def case_of(bench: Bench, name: str, a: Csr, function: str, reduce: str, width: int, dtype: DType) -> Case:
    """The case of `scatter` or `segment`, with a row for each entry of `a`."""
    src = bench.random((a.nnz, width), dtype)
    indices, options = (a.indices, {"size": a.shape[1]}) if function == "scatter" else (a.indptr, {})
    indices = indices.astype(INT64)
    operands = src, indices, *options.values(), reduce
    expected = getattr(with_numpy, function)(*operands)()
    return Case(
        function,
        name,
        f"{reduce}, width {width}, {dtype}",
        Expected(expected, dtype),
        lambda: partial(getattr(so, function), bench.put(src), bench.put(indices), reduce=reduce, **options),
        bench.peers.offers(function, *operands),
        traffic=indices.nbytes + (src.size + expected.size) * dtype.itemsize,
    )
