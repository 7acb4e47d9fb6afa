"""Replace another library's functions, methods and kernels, and put them back."""

import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import update_wrapper
from typing import Any, NamedTuple, TypeAlias

from sparseops._integrations import decision

Function: TypeAlias = Callable[..., Any]

_INHERITED = object()
# The routes' wrappers, which are kept since a program may turn the switch on for each short step.
_routed: dict[tuple[object, ...], Any] = {}
# PyTorch frees a kernel as it is removed, though another thread may have picked it and be waiting for the GIL. So the
# kernels of the latest installations are kept alive here, which is for far longer than such a wait.
_recent_kernels: deque[list[object]] = deque(maxlen=64)
# Those are small blocks that split the heap's free ones. Fewer outlast the wait if no Python thread vies for the GIL.
_KEPT_WITHOUT_THREADS = 6


class Route(NamedTuple):
    """A row of a library's table: one function or method, and how we take its calls."""

    owners: Iterable[object]  # The classes or modules on which it is looked up.
    name: str
    operation: str  # What the report calls it.
    test: Callable[..., str | None]  # Given the call's arguments: a reason to leave it, or None.
    replacement: Function


def install_routes(library: str, routes: Iterable[Route], undo: ExitStack) -> None:
    """Send the calls of each route through its test, until `undo` is closed."""
    for owners, name, operation, test, replacement in routes:
        for owner in owners:
            original, wrapper = getattr(owner, name), _routed.get(key := (owner, name, test, replacement))
            if wrapper is None or wrapper.__wrapped__ is not original:
                wrapper = decision.routed(library, operation, test, replacement, original)
                _routed[key] = _named_as_attribute(update_wrapper(wrapper, original), owner, name)
            _put(owner, name, wrapper, undo)


def replace(owner: object, name: str, wrap: Callable[[Function], Function], undo: ExitStack) -> None:
    """Replace a function of a class or module by `wrap(function)`, until `undo` is closed. It may be inherited."""
    original = getattr(owner, name)
    _put(owner, name, _named_as_attribute(update_wrapper(wrap(original), original), owner, name), undo)


def _named_as_attribute(wrapper: Function, owner: Any, name: str) -> Function:
    """Name a wrapper after the attribute that holds it. Pickles then refer to that, and load without sparseops."""
    if isinstance(owner, type):
        wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    else:
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    return wrapper


def _put(owner: object, name: str, wrapper: Function, undo: ExitStack) -> None:
    undo.callback(_restore, owner, name, wrapper, vars(owner).get(name, _INHERITED))
    setattr(owner, name, wrapper)


def _restore(owner: object, name: str, wrapper: Function, original: object) -> None:
    if vars(owner).get(name) is not wrapper:  # The program has since put its own function there, which must stay.
        return
    if original is _INHERITED:
        delattr(owner, name)
    else:
        setattr(owner, name, original)


def replace_kernels(wrappers: Mapping[tuple[str, str], Callable[[Function], Function]], undo: ExitStack) -> None:
    """Replace the kernel of each (operator, dispatch key) of PyTorch by `wrap(kernel)`, until `undo` is closed.

    Both kernels take the call's dispatch keys, and then the operator's arguments.
    """
    torch = sys.modules["torch"]
    library = torch.library

    def current_kernel(operator: str, dispatch_key: str) -> Any:
        # Given the key's name, PyTorch would list all keys anew, which slows turning the switch on.
        return library.get_kernel(f"aten::{operator}", getattr(torch.DispatchKey, dispatch_key))

    registrations = library.Library("aten", "IMPL")
    undo.callback(registrations._destroy)  # The public way is to wait for the garbage collector.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for (operator, dispatch_key), wrap in wrappers.items():
            kernel = wrap(current_kernel(operator, dispatch_key).call_boxed)
            registrations.impl(operator, kernel, dispatch_key, with_keyset=True, allow_override=True)
    _recent_kernels.append([current_kernel(*each) for each in wrappers])
    while len(_recent_kernels) > _KEPT_WITHOUT_THREADS and len(sys._current_frames()) == 1:
        _recent_kernels.popleft()
