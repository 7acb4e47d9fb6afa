"""Each graph operation against a loop that only reads the same rows."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import sparseops as so
from sparseops._backends.cpu import graph
from sparseops._cli.bench import cases
from sparseops._cli.bench.generated import Csr, canonical
from sparseops._cli.bench.harness import GRAPH_WIDTH, Bench
from sparseops._cli.bench.results import OURS, Column, Row, Table
from sparseops._cli.bench.timing import Call
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import DType

OVER_FLOOR = Column(
    "over_floor",
    "over floor",
    "our time over that of only reading the same rows; for edge_softmax, of one elementwise pass",
    worst=max,
)


def run(bench: Bench) -> Iterator[Table]:
    jobs = list(product(cases.graph_dtypes(bench), bench.widths or [GRAPH_WIDTH], cases.GRAPH_JOBS))
    rows = [
        _compare(bench, title, numbered, label, width, dtype)
        for name, a in bench.inputs("power-law")
        for title, numbered in ((name, a), (f"{name}, renumbered", _renumbered(bench, a)))
        for dtype, width, label in jobs
    ]
    yield Table("Graph operations over their floor", rows)


def _renumbered(bench: Bench, a: Csr) -> Csr:
    sources = bench.rng.permutation(a.shape[0])
    return canonical(a[sources][:, sources if a.shape[0] == a.shape[1] else bench.rng.permutation(a.shape[1])])


def _compare(bench: Bench, name: str, a: Csr, label: str, width: int, dtype: DType) -> Row:
    arrays = cases.graph_operands(bench, a, label, width, dtype)
    case = cases.graph_job_on(bench, name, a, label, arrays)
    row = case.row(bench.time({OURS: bench.checked(case), "floor": _floor(a, label, arrays)}))
    row.figures[OVER_FLOOR] = row.seconds[OURS] / row.seconds["floor"]
    return row


def _floor(a: Csr, label: str, arrays: list[HostArray]) -> Call:
    """A call that only reads a job's rows.

    It gets the kernel's own operands, whose place in memory affects the time.
    """
    operation, _, operands = cases.GRAPH_JOBS[label]
    if operation == "edge_softmax":
        return partial(so.maximum, arrays[0], 0)
    # gsddmm goes through the edges by source, and the reductions by destination.
    gathered = {"v": a.indices} if operation == "gsddmm" else {"u": a.tocsc().indices}
    reads = [
        (array.reshape(len(array), -1), gathered.get(axes[0]))
        for array, axes in zip(arrays, operands.split(), strict=True)
        if array.size
    ]
    return lambda: [graph.read_rows(rows, ids) for rows, ids in reads]
