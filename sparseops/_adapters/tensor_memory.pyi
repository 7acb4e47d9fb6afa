from collections.abc import Sequence
from typing import Any

from sparseops._core.arrays import HostArray

def view_tensor(tensor: Any, name: str) -> HostArray: ...
def with_tensors_viewed(items: Sequence[Any], name: str, depth: int = 0) -> Sequence[Any]: ...
