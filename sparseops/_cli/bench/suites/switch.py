"""A seeded sweep of the SciPy calls that the switch takes, each against SciPy's own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import sparseops as so
from sparseops._cli.bench.checking import Expected, ExpectedMatrix
from sparseops._cli.bench.harness import Bench, Case
from sparseops._cli.bench.results import OURS, SPEEDUP, Row, Table
from sparseops._cli.bench.timing import Call
from sparseops._integrations import decision

_CALLS = 900
_FORMATS = ("csr", "csr", "csr", "csc", "csc", "coo", "dia", "bsr")
# The dtypes of the matrix and of the other operand.
_DTYPES = ("ff", "ff", "dd", "dd", "dd", "ll", "ld", "fd", "DD", "dD")
# A shape's rows and columns, for a matrix whose rows would have the mean length if it were square.
_SHAPES: dict[str, Callable[[int], tuple[int, int]]] = {
    "square": lambda side: (side, side),
    "tall": lambda side: (side, 20 + side // 50),
    "wide": lambda side: (20 + side // 20, 4 * side),
    "few rows": lambda side: (6, 4 * side),
    "few columns": lambda side: (4 * side, 6),
    "mostly empty": lambda side: (min(100 * side, 2_000_000), 1000),
}
_SKEWS = ("uniform", "power law", "banded", "giant row")
_WIDTHS = (2, 3, 4, 8, 16, 50)
# A call has at most this many multiplications or dense items, so that the sweep takes about a minute.
_MOST_WORK = 6_000_000
_TURN_SECONDS = 0.004
# A call that comes out below this is timed again for longer, and that figure counts.
_DOUBTFUL = 1.0


class _Drawn(NamedTuple):
    operation: str
    input: str
    detail: str
    call: Call


def run(bench: Bench) -> Iterator[Table]:
    count, rows = max(int(_CALLS * bench.scale), 12), []
    with so.accelerate():
        for seed in range(count):
            drawn = draw(np.random.default_rng(seed))
            if row := _timed(bench, drawn._replace(input=f"{seed}: {drawn.input}")):
                rows.append(row)
    bench.note(f"the switch took {len(rows)} of the sweep's {count} calls, and left the others to SciPy")
    if rows:
        yield Table("SciPy's calls that so.accelerate() takes", sorted(rows, key=lambda row: row.operation))


def _timed(bench: Bench, drawn: _Drawn) -> Row | None:
    """Time a drawn call with and without the switch. None if the switch leaves it to SciPy."""
    plain, before = partial(_without_switch, drawn.call), so.info()["accelerate"]["taken"]
    drawn.call()
    if so.info()["accelerate"]["taken"] == before:
        return None
    right = plain()
    expected = (Expected if isinstance(right, np.ndarray) else ExpectedMatrix)(right, right.dtype)
    case = Case(drawn.operation, drawn.input, drawn.detail, expected, lambda: drawn.call)
    calls: dict[str, Call] = {OURS: bench.checked(case), "scipy": plain}
    for turn in (_TURN_SECONDS, 5 * _TURN_SECONDS):
        row = case.row(bench.time(calls, turn))
        row.figures[SPEEDUP] = row.seconds["scipy"] / row.seconds[OURS]
        if row.figures[SPEEDUP] >= _DOUBTFUL:
            break
    return row


def _without_switch(call: Call) -> Any:
    """Make a call with the switch's flag cleared. Undoing the switch would take longer than many of the calls."""
    decision.settings.is_on = False
    try:
        return call()
    finally:
        decision.settings.is_on = True


def draw(rng: np.random.Generator) -> _Drawn:
    """One call on a new matrix. Draws that would take too long are passed over."""
    while True:
        dtypes, entries = _pick(rng, _DTYPES), int(10 ** rng.uniform(4, 6.1)) + 50
        side = max(entries // _pick(rng, (2, 5, 12, 40, 150)), 8)
        a, label = _matrix(rng, _SHAPES[shape := _pick(rng, list(_SHAPES))](side), entries, dtypes[0])
        make = _pick(rng, (_dense_product, _dense_product, _dense_product, _sparse_product, _conversion, _selection))
        if drawn := make(rng, a, dtypes[1]):
            return _Drawn(drawn[0], f"{shape} {label}", *drawn[1:])


def _pick(rng: np.random.Generator, options: Any) -> Any:
    return options[rng.integers(len(options))]


def _values(rng: np.random.Generator, shape: Any, dtype: str) -> Any:
    """Random values that are small and whole, so that no sum depends on its order."""
    return rng.integers(1, 3, shape, np.int8).astype(dtype)


def _matrix(rng: np.random.Generator, shape: tuple[int, int], entries: int, dtype: str) -> tuple[Any, str]:
    from scipy import sparse

    format, skew, (rows, columns) = _pick(rng, _FORMATS), _pick(rng, _SKEWS), shape
    row, column = rng.random(entries), rng.random(entries)
    if format == "dia":
        offsets = rng.choice(np.arange(1 - rows, columns), min(entries // max(shape) + 1, 9), replace=False)
        a = sparse.dia_array((_values(rng, (offsets.size, columns), dtype), offsets), shape)
        return a, f"dia {rows} x {columns}, {offsets.size} diagonals"
    if skew == "power law":
        row, column = row**4, column**4
    elif skew == "banded":
        column = (row + column * min(2 * entries / rows / columns + 1 / columns, 1)) % 1
    elif skew == "giant row":
        row[: entries // 2] = 0.5
    block = _pick(rng, (2, 3)) if format == "bsr" else 1
    index = _pick(rng, (np.int32, np.int32, np.int64))
    sizes, count = (rows // block, columns // block), entries // block**2
    places = [(ids[:count] * size).astype(index) for ids, size in zip((row, column), sizes, strict=True)]
    a = sparse.coo_array((_values(rng, count, dtype), places), sizes)
    if format == "bsr":
        a = a.tocsr()
        blocks = _values(rng, (a.nnz, block, block), dtype)
        a = sparse.bsr_array((blocks, a.indices, a.indptr), (sizes[0] * block, sizes[1] * block))
    elif format != "coo" or rng.random() < 0.5:
        a = a.tocsr().asformat(format)
    return a, f"{format} {a.shape[0]} x {a.shape[1]}, {a.nnz} {skew}, {np.dtype(index)}"


def _dense_product(rng: np.random.Generator, a: Any, dtype: str) -> tuple[str, str, Call] | None:
    width, is_left, order = _pick(rng, (1, _pick(rng, _WIDTHS))), rng.random() < 0.4, _pick(rng, "CCF")
    if width * (a.nnz + sum(a.shape)) > 2 * _MOST_WORK:
        return None
    shape = (width, a.shape[0]) if is_left else (a.shape[1], width)
    x = np.asarray(_values(rng, shape, dtype), order=order)
    x, name = (x.ravel(), "vector") if width == 1 else (x, "matrix")
    detail = f"{a.dtype} with {x.dtype}" + f", width {width} in {order} order" * (width > 1)
    return (f"{name} @ sparse", detail, lambda: x @ a) if is_left else (f"sparse @ {name}", detail, lambda: a @ x)


def _sparse_product(rng: np.random.Generator, a: Any, dtype: str) -> tuple[str, str, Call] | None:
    if rng.random() < 0.4:
        b, label = a.T, "its transpose"
    else:
        entries = int(a.shape[1] * 10 ** rng.uniform(-0.5, 2)) + 50
        b, label = _matrix(rng, (a.shape[1], int(10 ** rng.uniform(1, 5))), min(entries, _MOST_WORK // 6), dtype)
    if b.shape[0] != a.shape[1] or a.format == b.format == "dia":  # Blocks did not fit, or SciPy's own loop may fail.
        return None
    terms = np.diff(a.tocsc().indptr).astype(float) @ np.diff(b.tocsr().indptr)
    return None if terms > _MOST_WORK else ("sparse @ sparse", f"{a.dtype} with {b.dtype} {label}", lambda: a @ b)


def _conversion(rng: np.random.Generator, a: Any, dtype: str) -> tuple[str, str, Call] | None:
    methods = [f"to{format}" for format in ("csr", "csc", "coo") if format != a.format] + ["sum_duplicates"]
    if a.format in ("dia", "bsr"):
        return None
    method = _pick(rng, methods + ["sort_indices"] * (a.format != "coo"))
    if method.startswith("to"):
        return "conversion", f"{method} of {a.dtype}", getattr(a, method)
    if a.format != "coo":
        minor = a.shape[a.format == "csr"]
        a = type(a)((a.data, rng.permutation(minor).astype(a.indices.dtype)[a.indices] // 2, a.indptr), a.shape)

    def tidied() -> Any:
        copy = a.copy()
        getattr(copy, method)()
        return copy

    return method, f"a copy of {a.dtype}", tidied


def _selection(rng: np.random.Generator, a: Any, dtype: str) -> tuple[str, str, Call] | None:
    if a.format not in ("csr", "csc"):
        return None
    axis, share, repeats = rng.integers(2), _pick(rng, (0.05, 0.15, 0.5, 0.8, 1.0)), rng.random() < 0.3
    chosen = rng.choice(a.shape[axis], int(share * a.shape[axis]) + 1 - (share == 1), replace=repeats)
    chosen = np.sort(chosen) if rng.random() < 0.5 else chosen
    key, detail = (slice(None), chosen) if axis else chosen, f"{share:.0%} of axis {axis}, {a.dtype}"
    return "indexing", detail + ", with repeats" * repeats, lambda: a[key]
