"""Send the calls of one of PyG's functions to a function of ours, under whatever name they are made.

PyG's modules and users' programs bind `scatter` and its like by name, so replacing an attribute would miss most calls.
Instead the function object is given other code. Its identity, name and globals stay, and `__wrapped__` leads to its
source, so pickling and TorchScript see PyG's own function.
"""

from collections.abc import Callable
from functools import cache, partial, update_wrapper
from types import CodeType, FunctionType
from typing import Any

from sparseops._adapters.torch_private import compile_callers_only


def _forward(*args: Any, _replacement: Callable[..., Any], **kwargs: Any) -> Any:
    return _replacement(*args, **kwargs)


def can_reroute(function: object) -> bool:
    """Whether `function` is a Python function with no closure. A closure's code cannot be exchanged."""
    return isinstance(function, FunctionType) and function.__closure__ is None


@cache
def original_of(function: FunctionType) -> FunctionType:
    """A copy of `function` that keeps the original code while `function` is rerouted."""
    copy = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    update_wrapper(copy, function)
    copy.__dict__ = dict(vars(function))
    return copy


@cache
def _forwarding_code(function: FunctionType) -> CodeType:
    code = _forward.__code__.replace(co_name=function.__name__, co_qualname=function.__qualname__)
    compile_callers_only(code)
    return code


def is_rerouted(function: object) -> bool:
    """Whether calls of `function` now reach a replacement."""
    return getattr(getattr(function, "__code__", None), "co_filename", None) == _forward.__code__.co_filename


def reroute(function: FunctionType, replacement: Callable[..., Any]) -> None:
    """Make `function` call `replacement(original, *its arguments)`. Other threads may call it between any two steps."""
    original = original_of(function)
    vars(function)["__wrapped__"] = original
    function.__kwdefaults__ = {**(original.__kwdefaults__ or {}), "_replacement": partial(replacement, original)}
    function.__code__ = _forwarding_code(function)


def restore(function: FunctionType) -> None:
    """Give a rerouted function its own code back."""
    original = original_of(function)
    function.__code__ = original.__code__
    function.__kwdefaults__ = original.__kwdefaults__
    function.__dict__ = dict(vars(original))
