"""SciPy's table: each method that the switch takes, with its test and its replacement."""

from contextlib import ExitStack

from scipy import sparse

from sparseops._integrations.patching import Route, install_routes
from sparseops._integrations.scipy import products


def _classes(*formats: str, kinds: tuple[str, ...] = ("array", "matrix")) -> list[type]:
    return [getattr(sparse, f"{format}_{kind}") for format in formats for kind in kinds]


# LIL and DOK are here so that the report can name them. `dot` calls these operators, and so needs no row.
_FORMATS = ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
_ALL, _MATRICES = _classes(*_FORMATS), _classes(*_FORMATS, kinds=("matrix",))

ROUTES = [
    Route(_ALL, "__matmul__", "sparse @ x", products.check_product, products.product),
    Route(_ALL, "__rmatmul__", "x @ sparse", products.check_reflected, products.reflected),
    Route(_MATRICES, "__mul__", "sparse @ x", products.check_product, products.product),
    Route(_MATRICES, "__rmul__", "x @ sparse", products.check_reflected, products.reflected),
]


def install(undo: ExitStack) -> None:
    install_routes("SciPy", ROUTES, undo)
