"""What suites produce: tables of times and figures, and each operation's summary."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

OURS = "sparseops"


def as_time(seconds: float) -> str:
    """A time as text, with three significant digits and a unit."""
    unit, size = next((pair for pair in (("s", 1.0), ("ms", 1e-3)) if seconds >= 0.9995 * pair[1]), ("us", 1e-6))
    value = seconds / size
    return f"{value:.{(value < 99.95) + (value < 9.995)}f} {unit}"


@dataclass(frozen=True)
class Column:
    """A kind of figure. One that names its `worst` (min or max) is summarised for each operation."""

    key: str  # In the JSON.
    header: str
    meaning: str
    text: Callable[[float], str] = "{:.2f}x".format
    worst: Callable[..., Any] | None = None


SPEEDUP = Column("speedup", "speed-up", "the fastest peer's time over ours; below 1, we are slower", worst=min)
PREPARATION = Column("prepare_seconds", "prepare", "paid once: so.asparse, and what the first call adds", as_time)
BANDWIDTH = Column(
    "bandwidth_share",
    "bandwidth",
    "operand and result bytes per second, as a share of a large copy's; above 100%, a cache is helping",
    "{:.0%}".format,
)


@dataclass
class Row:
    """One case: the seconds that a call took for each contender, and figures derived from them."""

    operation: str  # Rows with the same operation are summarised together, whichever table they are in.
    input: str
    detail: str
    seconds: dict[str, float]
    figures: dict[Column, float] = field(default_factory=dict)


@dataclass
class Table:
    """Rows that are printed together. Its columns are whatever they hold."""

    title: str
    rows: list[Row]


@dataclass
class Summary:
    """One figure of one operation, over all its cases."""

    operation: str
    column: Column
    rows: list[Row]

    @property
    def values(self) -> list[float]:
        return [row.figures[self.column] for row in self.rows]

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.values)

    @property
    def worst(self) -> Row:
        assert self.column.worst
        return self.column.worst(self.rows, key=lambda row: row.figures[self.column])


def summarise(tables: Iterable[Table]) -> dict[Column, list[Summary]]:
    """Group the rows by figure, and then by operation."""
    groups: dict[Column, dict[str, Summary]] = {}
    for row in (row for table in tables for row in table.rows):
        for column, value in row.figures.items():
            if column.worst and value > 0:
                group = groups.setdefault(column, {})
                group.setdefault(row.operation, Summary(row.operation, column, [])).rows.append(row)
    return {column: list(group.values()) for column, group in groups.items()}


def as_json(tables: Iterable[tuple[str, Table]], summaries: dict[Column, list[Summary]]) -> dict[str, Any]:
    """The rows of each named suite's tables, and their summaries, as plain data."""
    results = [
        {"suite": suite, "operation": row.operation, "input": row.input, "case": row.detail, "seconds": row.seconds}
        | {column.key: value for column, value in row.figures.items()}
        for suite, table in tables
        for row in table.rows
    ]
    summary = [
        {
            "operation": each.operation,
            "figure": column.key,
            "cases": len(each.rows),
            "geometric_mean": each.mean,
            "worst": each.worst.figures[column],
            "worst_input": each.worst.input,
            "worst_case": each.worst.detail,
        }
        for column, group in summaries.items()
        for each in group
    ]
    return {"results": results, "summary": summary}
