"""Every width from 1 to 300, against the next multiple of 8."""

from collections.abc import Callable, Iterator
from functools import partial

from sparseops._cli.bench import cases
from sparseops._cli.bench.harness import Bench, Case
from sparseops._cli.bench.results import OURS, Column, Row, Table

COST = Column("column_cost", "column cost", "the time for each column, over that at the next multiple of 8", worst=max)

_WIDTHS, _STEP = range(1, 301), 8
_TURN_SECONDS = 0.004  # Short, as there are hundreds of cases, and no other library's threads to wait out.


def run(bench: Bench) -> Iterator[Table]:
    groups: dict[int, list[int]] = {}
    for width in bench.widths or _WIDTHS:
        groups.setdefault(width if width < _STEP else _next_multiple(width), []).append(width)
    rows = [
        _worst(bench, partial(job, bench, name, a, dtype=dtype), widths)
        for name, a in bench.inputs("rmat", scale=1 / 32)
        for dtype in cases.product_dtypes(bench, a)
        for job in (cases.product, cases.masked_product)
        for widths in groups.values()
    ]
    yield Table("Widths (from 9 up, the worst of each run of 8)", rows)


def _next_multiple(width: int) -> int:
    return width + -width % _STEP


def _worst(bench: Bench, make: Callable[[int], Case], widths: list[int]) -> Row:
    multiple = _next_multiple(widths[0])
    made = {width: make(width) for width in {*widths, multiple}}
    times = bench.time({str(width): bench.checked(case) for width, case in made.items()}, _TURN_SECONDS)
    each = {width: times[str(width)] / width for width in made}
    worst = max({*widths} - {multiple} or widths, key=each.__getitem__)
    row = made[worst].row({OURS: times[str(worst)], "next multiple": times[str(multiple)]})
    row.figures[COST] = each[worst] / each[multiple]
    if worst < _STEP:  # The indices cost as much for one column as for eight.
        row.operation += ", narrow"
    return row
