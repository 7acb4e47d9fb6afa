from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")

ISA: str
ISA_NAMES: tuple[str, ...]
MAX_THREADS: int

def set_threads(count: int) -> None: ...
def get_threads() -> int: ...
def uninterrupted(function: Callable[..., _T], *arguments: object) -> _T: ...
def empty(shape: tuple[int, ...], dtype: np.dtype[Any], like: object = None) -> NDArray[Any]: ...
