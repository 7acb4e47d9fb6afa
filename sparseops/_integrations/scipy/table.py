"""SciPy's table: each method that the switch takes, with its test and its replacement."""

import sys
from contextlib import ExitStack

from scipy import sparse

from sparseops._integrations.patching import Function, Route, install_routes
from sparseops._integrations.scipy import conversions, indexing, products


def _classes(*formats: str, kinds: tuple[str, ...] = ("array", "matrix")) -> list[type]:
    return [getattr(sparse, f"{format}_{kind}") for format in formats for kind in kinds]


def _callers(loop: str) -> list[object]:
    """The modules in which SciPy looks up one of its compiled loops. Which those are depends on its version."""
    modules = (sys.modules.get(f"scipy.sparse._{name}") for name in ("compressed", "csr", "csc", "coo", "sparsetools"))
    return [module for module in modules if hasattr(module, loop)]


# LIL and DOK are here so that the report can name them. `dot` calls these operators, and so needs no row.
_FORMATS = ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
_ALL, _MATRICES = _classes(*_FORMATS), _classes(*_FORMATS, kinds=("matrix",))

_LOOPS: list[tuple[str, str, Function, Function]] = [
    ("csr_tocsc", "tocsr or tocsc", conversions.check_transpose, conversions.transpose),
    ("csc_tocsr", "tocsr or tocsc", conversions.check_transpose_csc, conversions.transpose_csc),
    ("coo_tocsr", "tocsr or tocsc", conversions.check_compress, conversions.compress),
    ("expandptr", "tocoo", conversions.check_expand, conversions.expand),
    ("csr_sort_indices", "sort_indices", conversions.check_sort, conversions.sort),
    ("csr_sum_duplicates", "sum_duplicates", conversions.check_sum, conversions.sum_duplicates),
    ("csr_has_sorted_indices", "has_sorted_indices", conversions.check_order, conversions.is_sorted),
    ("csr_has_canonical_format", "has_canonical_format", conversions.check_order, conversions.is_canonical),
    ("csr_row_index", "sparse[indices]", indexing.check_rows, indexing.take_rows),
    ("csr_column_index2", "sparse[indices]", indexing.check_columns, indexing.take_columns),
]

ROUTES = [
    Route(_ALL, "__matmul__", "sparse @ x", products.check_product, products.product),
    Route(_ALL, "__rmatmul__", "x @ sparse", products.check_reflected, products.reflected),
    Route(_MATRICES, "__mul__", "sparse @ x", products.check_product, products.product),
    Route(_MATRICES, "__rmul__", "x @ sparse", products.check_reflected, products.reflected),
    Route(
        _classes("coo"), "sum_duplicates", "sum_duplicates", conversions.check_coo_sum, conversions.coo_sum_duplicates
    ),
    *(Route(_callers(row[0]), *row) for row in _LOOPS),
]


def install(undo: ExitStack) -> None:
    install_routes("SciPy", ROUTES, undo)
