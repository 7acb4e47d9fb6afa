"""The hook of a library that must see calls: to differentiate them, trace them or cast their operands.

A tracing compiler reads the Python code between a public function and this hook, so that code touches no array's
memory. Whatever does is marked `opaque`.
"""

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Tracker(Protocol):
    """The arguments that are typed `Any` are records of the layers above."""

    def follow(
        self, operation: Any, patterns: Sequence[Any], operands: Sequence[Any], options: Sequence[Any], out: Any
    ) -> Any:
        """Run an operation in a way that the library can follow. None, having done nothing, if it need not."""

    def trace_pattern(self, parts: Any, prefix: str) -> Any:
        """A pattern that stays in the library's arrays, if those of `parts` are being traced. Otherwise None."""

    def cached_pattern(self, parts: Any, prefix: str) -> Any:
        """The prepared pattern that equals the indices of `parts`, if those are the library's arrays, or else None."""

    def trace_values(self, values: Any) -> Any:
        """A copy of a matrix's own values, if the caller is being compiled. Otherwise None."""

    def exposes_constants(self) -> bool:
        """Whether a program is being recorded whose user could edit the arrays that it captures."""

    def mirror(self, original: Any, is_private: bool) -> Any:
        """A pattern's entries or a matrix's own values as the library's arrays, for `Mirrored`."""

    def has_compiler(self) -> bool:
        """Whether a compiler has been loaded that may read any Python function as it is called."""

    def hide(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        """The function, in a form that the compiler runs without reading it."""


TRACKERS: list[Tracker] = []


def opaque(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Keep tracing compilers out of a function. They would translate its NumPy code too, and move its arrays."""
    hidden: list[Callable[_P, _R]] = []

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if hidden:
            return hidden[0](*args, **kwargs)
        for tracker in TRACKERS:
            if tracker.has_compiler():
                hidden.append(tracker.hide(function))
                return hidden[0](*args, **kwargs)
        return function(*args, **kwargs)

    return call


class Mirrored:
    """Private memory that a tracker can show as arrays of its own library, which are made on first use.

    A compiler would trace a getter that is written in Python, and so record the making of the arrays. A built-in one
    it can only evaluate, and it takes what that returns for an input of its graph. So `mirror` calls the object.

    An exported program gets a second mirror, so that the first stays private and can be trusted without a comparison.
    """

    _private_mirror: Any = None
    _exposed_mirror: Any = None
    mirror = property(operator.call)

    def __call__(self) -> Any:
        if TRACKERS[0].exposes_constants():
            if self._exposed_mirror is None:
                self._exposed_mirror = _make_mirror(self, False)
            return self._exposed_mirror
        if self._private_mirror is None:
            self._private_mirror = _make_mirror(self, True)
        return self._private_mirror


@opaque
def _make_mirror(original: Mirrored, is_private: bool) -> Any:
    return TRACKERS[0].mirror(original, is_private)
