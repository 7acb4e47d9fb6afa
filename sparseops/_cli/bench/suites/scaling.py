"""Time and memory for each entry, from 2 to 20 million entries."""

from collections.abc import Iterator
from functools import partial

from sparseops._cli.bench import cases
from sparseops._cli.bench.harness import Bench, Case
from sparseops._cli.bench.machine import peak_memory
from sparseops._cli.bench.results import OURS, Column, Row, Table

TIME = Column("seconds_per_entry", "time/entry", "of a prepared call", lambda seconds: f"{seconds * 1e9:.2f} ns")
MEMORY = Column("bytes_per_entry", "memory/entry", "the peak of preparing and calling", "{:.1f} B".format)
GROWTH = {
    TIME: Column("time_growth", "time growth", "time/entry over the smallest matrix's; 1 is linear", worst=max),
    MEMORY: Column("memory_growth", "memory growth", "memory/entry over the smallest matrix's", worst=max),
}

_WIDTH = 16


def run(bench: Bench) -> Iterator[Table]:
    series: dict[str, list[Row]] = {}
    width, dtype = max(bench.widths, default=_WIDTH), cases.graph_dtypes(bench)[0]
    # The rows grow and the columns do not, so that what each job gathers from stays in the same cache.
    for scale in (1, 3, 10):
        name, a = bench.generated("uniform", scale)
        for make in (
            partial(cases.product, bench, name, a, None),
            partial(cases.product, bench, name, a, width),
            partial(cases.masked_product, bench, name, a, width),
            partial(cases.graph_job, bench, name, a.T.tocsr(), "copy_u_sum", width),
        ):
            row = _measure(bench, make(dtype), a.nnz)
            if earlier := series.setdefault(row.operation, []):
                row.figures |= {growth: row.figures[of] / earlier[0].figures[of] for of, growth in GROWTH.items()}
            earlier.append(row)
    yield Table("Growth with the number of entries", [row for rows in series.values() for row in rows])


def _measure(bench: Bench, case: Case, entries: int) -> Row:
    row = case.row(bench.time({OURS: bench.checked(case)}))
    row.figures = {TIME: row.seconds[OURS] / entries, MEMORY: peak_memory(lambda: case.ours()()) / entries}
    return row
