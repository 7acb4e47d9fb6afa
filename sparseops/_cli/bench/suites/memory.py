"""The peak memory that a call adds once its matrix is prepared, beside the size of its result."""

from collections.abc import Iterator

from sparseops._cli.bench import cases
from sparseops._cli.bench.harness import GRAPH_WIDTH, Bench, Case
from sparseops._cli.bench.machine import peak_memory
from sparseops._cli.bench.results import Column, Row, Table

RESULT = Column("result_bytes", "result", "the size of the result", lambda size: f"{size / 1e6:.2f} MB")
PEAK = Column("peak_bytes", "peak", "the most memory that the call added, its result included", RESULT.text)
EXCESS = Column("peak_over_result", "peak/result", "at 1, a call allocates nothing but its result", worst=max)


def run(bench: Bench) -> Iterator[Table]:
    rows, width, dtype = [], max(bench.widths, default=GRAPH_WIDTH), cases.graph_dtypes(bench)[0]
    for name, a in bench.inputs("rmat"):
        rows += [_measure(bench, make()) for make in cases.products(bench, name, a, cases.product_dtypes(bench, a)[0])]
        rows += [_measure(bench, cases.graph_job(bench, name, a, job, width, dtype)) for job in cases.GRAPH_JOBS]
    yield Table("Peak extra memory", rows)


def _measure(bench: Bench, case: Case) -> Row:
    call, row = bench.checked(case), case.row({})
    size = call().nbytes
    row.figures = {RESULT: size, PEAK: peak_memory(call)}
    if size:
        row.figures[EXCESS] = row.figures[PEAK] / size
    return row
