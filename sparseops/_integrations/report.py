"""What the switch took, what it left and why, as a table for the user."""

from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

from sparseops._core.record import Record
from sparseops._integrations import decision

# Calls that take less than this share of a run cannot change its time by more than runs vary.
_NOTICEABLE = 0.05
_COVERED = "which are sparse products in SciPy and PyTorch, SciPy's conversions and indexing, and PyG's layers"


class Row(NamedTuple):
    """The calls of one library and operation that had one outcome: "taken", or the reason why they were left."""

    library: str
    operation: str
    outcome: str
    calls: int
    seconds: float | None  # None for calls that are too small to time.


class Stopwatch:
    """The time for which anything has been accelerated. The clock runs until each user that started it has stopped."""

    def __init__(self) -> None:
        self._users: set[str] = set()
        self._before = self._since = 0.0

    def start(self, user: str, since: float | None = None) -> None:
        if not self._users:
            self._since = perf_counter() if since is None else since
        self._users.add(user)

    def stop(self, user: str) -> None:
        self._before, self._since = self.seconds(), perf_counter()
        self._users.discard(user)

    def seconds(self) -> float:
        return self._before + (perf_counter() - self._since if self._users else 0)


STOPWATCH = Stopwatch()


class Report(Record):
    """What `report` returns: the rows, longest first, any remarks, and the run's seconds. It prints as a table."""

    rows: tuple[Row, ...]
    remarks: tuple[str, ...]
    seconds: float

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.rows, self.remarks, self.seconds))

    def __repr__(self) -> str:
        return "\n".join([*self._table(), *self.remarks, *self._verdict()])

    def _table(self) -> Iterator[str]:
        if not self.rows:
            return
        lines = [("library", "operation", "calls", "seconds", "outcome")]
        for library, operation, outcome, calls, seconds in self.rows:
            lines.append((library, operation, f"{calls:,}", "-" if seconds is None else f"{seconds:.3f}", outcome))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for *cells, outcome in lines:
            yield "  ".join([*map(format, cells, map("{}{}".format, "<<>>", widths)), outcome])
        yield ""

    def _verdict(self) -> Iterator[str]:
        shares = [(row.seconds or 0) / self.seconds if self.seconds else 0 for row in self.rows]
        taken = sum(share for share, row in zip(shares, self.rows, strict=True) if row.outcome == decision.TAKEN)
        left = sum(shares) - taken
        if not self.seconds:
            yield "The switch has not been on: call sparseops.accelerate() first."
        elif not self.rows:
            yield f"Nothing was sped up in this process: it made none of the calls that we cover, {_COVERED}."
        elif taken >= _NOTICEABLE:
            yield "The taken calls ran on sparseops, and would have taken longer without it."
        elif left < _NOTICEABLE:
            yield "There was little to gain: the time goes to other work, or to calls that are too small to time."
        if left >= _NOTICEABLE:
            row = next(row for row in self.rows if row.outcome != decision.TAKEN)
            start = "To gain more" if taken >= _NOTICEABLE else "Little was gained. To change that"
            yield f"{start}, begin with {row.library}'s {row.operation}: {row.outcome}."
        if taken + left > 1 + _NOTICEABLE:
            yield "Calls in different threads overlapped, so together they took longer than the run."
        split = f"{taken:.0%} taken, {left:.0%} left"
        yield f"These calls took {taken + left:.0%} of the run's {self.seconds:.2f} s: {split}."


def report() -> Report:
    """Say which calls `accelerate` and ``pyg.accelerate`` have taken in this process, which they left, and why.

    Returns
    -------
    report
        It prints as a table, whose last line gives the share of the run that those calls took. The run is the time for
        which the switch has been on, or that since the first ``pyg.accelerate``. Each of its ``rows`` has a
        ``library``, ``operation``, ``outcome``, ``calls`` and ``seconds``, which is None for small calls.

    Examples
    --------
    >>> import scipy.sparse
    >>> with so.accelerate():
    ...     y = scipy.sparse.eye_array(100_000, dtype="int16", format="csr") @ np.ones(100_000, "int16")
    >>> "int16" in str(so.report())
    True
    """
    rows = [
        Row(library, operation, str(outcome), tally.calls, tally.seconds or None)
        for (library, operation, outcome), tally in decision.tallies().items()
    ]
    rows.sort(key=lambda row: (-(row.seconds or 0), -row.calls))
    return Report(tuple(rows), decision.remarks(), STOPWATCH.seconds())
