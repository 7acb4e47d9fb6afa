from typing import Any

import numpy as np
from numpy.typing import NDArray

ISA: str
ISA_NAMES: tuple[str, ...]
MAX_THREADS: int

def set_threads(count: int) -> None: ...
def get_threads() -> int: ...
def empty(shape: tuple[int, ...], dtype: np.dtype[Any], like: object = None) -> NDArray[Any]: ...
