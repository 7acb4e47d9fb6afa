"""A strict reader of Matrix Market files.

`scipy.io.mmread` takes as much of a word as looks like a number, so that `1,5` is 1, and crashes on some malformed
files. `np.loadtxt` takes a word whole or not at all.
"""

import bz2
import gzip
import re
import warnings
from collections.abc import Callable
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_VALUE_COLUMNS: dict[str, dict[str, Any]] = {
    "real": {"value": np.float64},
    "double": {"value": np.float64},
    "complex": {"real": np.float64, "imaginary": np.float64},
    "integer": {"value": np.int64},
    "unsigned-integer": {"value": np.int64},
    "pattern": {},
}
# What stands across the diagonal from a value.
_MIRRORS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}
_BANNER_WORDS = (("matrix",), ("coordinate", "array"), tuple(_VALUE_COLUMNS), ("general", *_MIRRORS))
_LONGEST_BANNER = 1024  # The format's limit for a line. A binary file may have no line ends.
_TAR_MAGIC = slice(257, 262)
_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open}
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?", re.ASCII | re.IGNORECASE)
# Lines that are parsed together. One whole number with a point or an exponent slows down only its own batch.
_BATCH_LINES = 4096


def read_matrix_market(name: str, admit: Callable[[int, int, int], None]) -> Any:
    """Return the file's matrix as a COO array, or raise a `ValueError` that says what is wrong with it.

    `admit` is given the numbers of rows, columns and entries before the entries are read, so that it can refuse them.
    """
    import scipy.sparse

    # Only comments may hold more than ASCII, so their encoding does not matter.
    with _OPENERS.get(Path(name).suffix.lower(), open)(name, "rt", encoding="utf-8-sig", errors="replace") as file:
        layout, field, symmetry = _read_banner(file)
        lines = _DataLines(file)
        m, n, count = _read_sizes(lines, layout, symmetry)
        admit(m, n, count)
        indices = {"row": np.int64, "column": np.int64} if layout == "coordinate" else {}
        table = lines.parse(indices | _VALUE_COLUMNS[field])
    if len(table) != count:
        hint = " Is the file cut short?" * (len(table) < count)
        raise ValueError(f"its size line calls for {count} entries, but {len(table)} follow.{hint}")
    rows, columns = _listed_positions(table, m, n) if indices else _array_positions(m, n, symmetry)
    entries = rows, columns, _values(table, field)
    rows, columns, values = entries if symmetry == "general" else _mirrored(*entries, n, symmetry)
    matrix = scipy.sparse.coo_array((values, (rows, columns)), shape=(m, n))
    if layout == "array":
        matrix.eliminate_zeros()
    return matrix


def _read_banner(file: IO[str]) -> list[str]:
    """Return the layout, the field and the symmetry."""
    line = file.readline(_LONGEST_BANNER)
    if line[_TAR_MAGIC] == "ustar":
        raise ValueError("it is a tar archive. Unpack it with tar -xf, and pass the .mtx file within")
    if "\0" in line:
        raise ValueError("it is not ASCII or UTF-8 text, and its name does not end in .gz, .bz2 or .npz")
    if not line:
        raise ValueError("it is empty")
    mark, *words = line.lower().split() or [""]
    if mark not in ("%%matrixmarket", "%matrixmarket") or len(words) < len(_BANNER_WORDS):
        raise ValueError(f"line 1 must be like '%%MatrixMarket matrix coordinate real general', not {_quoted(line)}")
    for word, allowed in zip(words, _BANNER_WORDS, strict=False):
        if word not in allowed:
            raise ValueError(f"line 1 has {_quoted(word)} where it needs {' or '.join(allowed)}")
    if words[1:3] == ["array", "pattern"]:
        raise ValueError("line 1 calls it a pattern, but an array is nothing but values")
    return words[1:4]


class _DataLines:
    """The lines after the banner that are neither blank nor comments."""

    def __init__(self, file: IO[str]) -> None:
        self._lines = (
            (number, text) for number, line in enumerate(file, 2) if (text := line.lstrip())[:1] not in ("", "%")
        )

    def parse(self, columns: dict[str, Any], most: int | None = None) -> NDArray[np.void]:
        """Read the remaining lines, or that many, as records with these names and types."""
        lines, dtype = islice(self._lines, most), np.dtype(list(columns.items()))
        tables = [np.empty(0, dtype)]
        while batch := dict(islice(lines, _BATCH_LINES)):
            try:
                tables.append(_records(list(batch.values()), dtype))
            except ValueError:
                number, fault = next((number, fault) for number in batch if (fault := _fault(batch[number], columns)))
                raise ValueError(f"line {number} {fault}") from None
        return np.concatenate(tables)


def _records(lines: list[str], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Parse lines of numbers. NumPy reads integers quickly, but only if they are all digits."""
    with warnings.catch_warnings(action="error", category=DeprecationWarning):  # NumPy 2.2 would read 1.5 as 1.
        try:
            return np.loadtxt(lines, dtype, comments=None, ndmin=1)
        except ValueError:
            integers: Any = {i: _whole_number for i, name in enumerate(dtype.names or ()) if dtype[name] == np.int64}
            return np.loadtxt(lines, dtype, comments=None, ndmin=1, converters=integers)


def _whole_number(word: str) -> int:
    """The exact value of a word such as `1e+05` or `3.0`, which is how R and spreadsheets write whole numbers."""
    if not _DECIMAL.fullmatch(word) or not -(2**63) <= (number := Decimal(word)) < 2**63 or number != int(number):
        raise ValueError(word)
    return int(number)


def _is_readable(line: str, columns: dict[str, Any]) -> bool:
    try:
        _records([line], np.dtype(list(columns.items())))
    except ValueError:
        return False
    return True


def _fault(line: str, columns: dict[str, Any]) -> str | None:
    """Why a line is not a record with these names and types; None if it is one."""
    if _is_readable(line, columns):
        return None
    words = line.split()
    if len(words) != len(columns):
        return f"must hold {len(columns)} numbers apart by spaces ({', '.join(columns)}), but it is {_quoted(line)}"
    for word, (name, kind) in zip(words, columns.items(), strict=True):
        if not _is_readable(word, {name: kind}):
            form = "a 64-bit integer" if kind is np.int64 else "a number like 1.5 or -2.5e-3"
            return f"has {_quoted(word)} for its {name}, which must be {form}"
    return f"cannot be read: {_quoted(line)}"


def _quoted(text: str) -> str:
    return ascii(text.strip()[:60])


def _read_sizes(lines: _DataLines, layout: str, symmetry: str) -> tuple[int, int, int]:
    """Return the numbers of rows, of columns and of the lines that follow."""
    names = ["row count", "column count", *["entry count"] * (layout == "coordinate")]
    table = lines.parse(dict.fromkeys(names, np.int64), most=1)
    if not len(table):
        raise ValueError("it ends before its size line")
    m, n, *listed = table[0].item()
    if min(m, n, *listed) < 0:
        raise ValueError("its size line holds a negative number")
    if symmetry != "general" and m != n:
        raise ValueError(f"line 1 calls it {symmetry}, but it is {m} x {n}")
    whole = m * n if symmetry == "general" else n * (n - 1 if symmetry == "skew-symmetric" else n + 1) // 2
    return m, n, listed[0] if listed else whole


def _listed_positions(table: NDArray[np.void], m: int, n: int) -> tuple[NDArray[Any], NDArray[Any]]:
    rows, columns = table["row"], table["column"]
    for entry in np.flatnonzero((rows < 1) | (rows > m) | (columns < 1) | (columns > n))[:1]:
        place = f"row {rows[entry]}, column {columns[entry]}"
        raise ValueError(f"entry {entry + 1} is at {place}, outside the {m} x {n} matrix. Indices count from 1")
    return rows - 1, columns - 1


def _array_positions(m: int, n: int, symmetry: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The rows and columns of a dense array's values, which are listed column by column.

    A symmetric one is listed from the diagonal down, and a skew one from below it.
    """
    if symmetry == "general":
        columns, rows = np.divmod(np.arange(m * n), max(m, 1))
    else:
        columns, rows = np.triu_indices(n, int(symmetry == "skew-symmetric"))
    return rows, columns


def _values(table: NDArray[np.void], field: str) -> NDArray[Any]:
    if field == "complex":  # Multiplying an infinite part by 1j would give NaN.
        return np.stack([table["real"], table["imaginary"]], axis=1).view(np.complex128)[:, 0]
    return np.ones(len(table)) if field == "pattern" else table["value"]


def _mirrored(
    rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any], n: int, symmetry: str
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Add the half of the matrix that a symmetric file leaves out."""
    above, below = rows < columns, rows > columns
    if above.any():
        for twice in np.intersect1d(rows[below] * n + columns[below], columns[above] * n + rows[above])[:1]:
            i, j = twice // n + 1, twice % n + 1
            raise ValueError(f"line 1 calls it {symmetry}, so it must not list both ({i}, {j}) and ({j}, {i})")
    off = above | below
    images = _MIRRORS[symmetry](values[off])
    return np.append(rows, columns[off]), np.append(columns, rows[off]), np.append(values, images)
