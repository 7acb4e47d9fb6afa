"""Each operation's serial share: the part of its time that 64 cores could not overlap."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import sparseops as so
from sparseops._backends.cpu import runtime
from sparseops._cli.bench import cases
from sparseops._cli.bench.checking import Expected, ExpectedMatrix
from sparseops._cli.bench.generated import Csr, canonical, with_values
from sparseops._cli.bench.harness import GRAPH_WIDTH, Bench, Case
from sparseops._cli.bench.results import OURS, Column, Row, Table
from sparseops._cli.bench.suites import scatter, spgemm
from sparseops._cli.bench.timing import Call
from sparseops._core.dtypes import FLOAT32

SERIAL = Column("serial_share", "serial", "what no other core can take, over one thread's time", "{:.1%}".format, max)
_CORES = 64
# The width of the dense operands in calls that see their matrix once.
_NARROW = 16


def run(bench: Bench) -> Iterator[Table]:
    rows, width = [], max(bench.widths, default=GRAPH_WIDTH)
    for name, a in bench.inputs("rmat"):
        a = with_values(a, bench.random((a.nnz,), FLOAT32))
        rows += [_measure(bench, make()) for make in cases.products(bench, name, a, FLOAT32)]
        rows += [_measure(bench, cases.graph_job(bench, name, a, job, width, FLOAT32)) for job in cases.GRAPH_JOBS]
        rows += [_measure(bench, case) for case in spgemm.cases_of(bench, name, a, FLOAT32)]
        rows += [_measure(bench, case) for case in _first_calls(bench, name, a)]
    rows.append(_measure(bench, cases.elementwise(bench, "maximum", FLOAT32, (1024, 1024), (1024, 1024))))
    yield Table(f"Work that is cut for {_CORES} cores, and run on one", rows)


def _first_calls(bench: Bench, name: str, a: Csr) -> Iterator[Case]:
    """Calls that check, copy, group or transpose a matrix or an index which they have not seen."""

    def case(operation: str, detail: str, expected: Expected, call: Call) -> Case:
        return Case(operation, name, detail, expected, lambda: call)

    coo, order, same = a.tocoo(), bench.rng.permutation(a.nnz), ExpectedMatrix(a, FLOAT32)
    shuffled = [each[order] for each in (*coo.coords, coo.data)]
    yield case("asparse", "CSR", same, partial(so.asparse, a))
    yield case("tocsr", "shuffled COO", same, lambda: so.COO(*shuffled, shape=a.shape).tocsr())
    yield case("tocsr", "CSC", ExpectedMatrix(canonical(a.T), FLOAT32), lambda: so.asparse(a).T.tocsr())
    for matrix in (a, a.T):
        for shape in ((), (_NARROW,)):
            x = bench.random((matrix.shape[1], *shape), FLOAT32)
            detail = f"{matrix.format.upper()} @ {f'width {_NARROW}' if shape else 'vector'}"
            expected = Expected(matrix.astype(np.float64) @ x, FLOAT32)
            yield case("direct", detail, expected, partial(so.matmul, matrix, x))
    for function in ("scatter", "segment"):
        yield scatter.case_of(bench, name, a, function, "sum", _NARROW, FLOAT32)


def _measure(bench: Bench, case: Case) -> Row:
    call = bench.checked(case)
    try:
        with threadpool_limits(_CORES, "openmp"):  # The benchmark has limited every library to its own threads.
            alone, unshared = (_unshared_seconds(call, cores, bench.rounds) for cores in (1, _CORES))
    finally:
        so.set_num_threads(bench.threads)
    row = case.row({OURS: alone})
    row.figures[SERIAL] = unshared / alone
    return row


def _unshared_seconds(call: Call, cores: int, rounds: int) -> float:
    """The time of a call whose work is cut for that many cores, less what they would overlap."""
    so.set_num_threads(cores)
    assumed, times = runtime.assume_cores(cores), []
    try:
        for _ in range(1 + 2 * rounds):
            start = time.perf_counter()
            overlap = runtime.overlap_of(call)
            times.append(time.perf_counter() - start - overlap)
    finally:
        runtime.assume_cores(assumed)
    return statistics.median(times)
