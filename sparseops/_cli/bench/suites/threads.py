"""One thread against SciPy, and all threads against one, also on a matrix with a giant row."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import sparseops as so
from sparseops._cli.bench import cases
from sparseops._cli.bench.harness import GRAPH_WIDTH, Bench, Case
from sparseops._cli.bench.results import OURS, Column, Row, Table
from sparseops._cli.bench.timing import Call

ALONE = Column("one_thread_speedup", "1 thread/SciPy", "SciPy's time over ours on one thread", worst=min)
GAIN = Column("thread_gain", "gain", "our time on one thread over that on all; memory may limit it", worst=min)


def run(bench: Bench) -> Iterator[Table]:
    rows, width = [], max(bench.widths, default=GRAPH_WIDTH)
    for name, a in bench.inputs("pruned", "rmat", "giant-row"):
        for dtype in cases.product_dtypes(bench, a):
            rows += [_compare(bench, make()) for make in cases.products(bench, name, a, dtype)]
        # Transposed, so that a giant row is a node that most edges reach.
        rows.append(
            _compare(bench, cases.graph_job(bench, name, a.T.tocsr(), "heads", width, cases.graph_dtypes(bench)[0]))
        )
    yield Table("Threads", rows)


def _on_threads(count: int, call: Call) -> Any:
    so.set_num_threads(count)
    return call()


def _compare(bench: Bench, case: Case) -> Row:
    ours, scipy = bench.checked(case), bench.checked_peers(case.only("scipy"))
    calls = {OURS: partial(_on_threads, bench.threads, ours), "1 thread": partial(_on_threads, 1, ours)}
    row = case.row(bench.time(calls | scipy))
    so.set_num_threads(bench.threads)
    row.figures[GAIN] = row.seconds["1 thread"] / row.seconds[OURS]
    if scipy:
        row.figures[ALONE] = row.seconds["scipy"] / row.seconds["1 thread"]
    return row
