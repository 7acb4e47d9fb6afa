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
    """A library's hook into our calls. Arguments typed `Any` are operations, patterns or values of higher layers."""

    def follow(
        self, operation: Any, patterns: Sequence[Any], operands: Sequence[Any], options: Sequence[Any], out: Any
    ) -> Any:
        """Run an operation so that the library can record it.

        Return None, having done nothing, if it has no need to.
        """

    def trace_pattern(self, parts: Any, prefix: str) -> Any:
        """A pattern that keeps its indices in the library's arrays, if `parts` is being traced. Otherwise None."""

    def cached_pattern(self, parts: Any, prefix: str) -> Any:
        """A cached pattern with the indices of `parts`, if they are the library's arrays. Otherwise None."""

    def trace_values(self, values: Any) -> Any:
        """A copy of a matrix's own values, if the caller is being compiled. Otherwise None."""

    def exposes_constants(self) -> bool:
        """Whether a program is being recorded whose user could edit the arrays that it captures."""

    def mirror(self, original: Any, is_private: bool) -> Any:
        """A pattern's entries or a matrix's own values as the library's arrays, for `Mirrored`."""

    def has_compiler(self) -> bool:
        """Whether a compiler has been loaded that may read any Python function as it is called."""

    def hide(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        """Wrap a function so that the compiler runs it without tracing it."""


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
        """The mirror that suits the program being recorded."""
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
