"""Replacing another library's methods, and putting them back."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import update_wrapper
from typing import Any, TypeAlias

Method: TypeAlias = Callable[..., Any]


def replace(owner: type, name: str, wrap: Callable[[Method], Method], undo: ExitStack) -> None:
    """Give a class `wrap(its method)` until `undo` is closed. A method that it inherited is then inherited again."""
    original = getattr(owner, name)
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, update_wrapper(wrap(original), original))
