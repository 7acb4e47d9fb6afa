"""SciPy's product operators: their tests and replacements, by the kind of the other operand.

A test leaves every product that we cannot give just as SciPy would, and so leaves all errors to SciPy, apart from an
index out of range. Nothing is kept between calls: proving that a matrix is unchanged takes as long as multiplying it.
"""

from typing import Any

from numpy import ndarray
from scipy.sparse import issparse

from sparseops._integrations.decision import settings
from sparseops._integrations.reasons import too_small
from sparseops._integrations.scipy import dense_products, sparse_products
from sparseops._integrations.scipy.operands import CLASSES


def check_product(a: Any, other: Any) -> str | None:
    """A reason to leave a @ other, or None."""
    # Every check is a large part of a small product's time, so those are recognised first.
    if type(other) is ndarray and type(a) in CLASSES and other.ndim:
        least = settings.threshold
        if a.data.size * other.size < least * len(other):
            return too_small(least, "multiplications")
    return sparse_products.check(a, other) if issparse(other) else dense_products.check(a, other, False)


def product(a: Any, other: Any) -> Any:
    """a @ other, for a NumPy array or another of SciPy's matrices."""
    return (
        dense_products.multiply(a, other, False) if isinstance(other, ndarray) else sparse_products.multiply(a, other)
    )


def check_reflected(a: Any, other: Any) -> str | None:
    """A reason to leave other @ a, or None."""
    return "the right operand is of a subclass" if issparse(other) else dense_products.check(a, other, True)


def reflected(a: Any, other: Any) -> Any:
    """other @ a, for a NumPy array."""
    return dense_products.multiply(a, other, True)
