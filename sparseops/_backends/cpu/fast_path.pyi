from collections.abc import Callable, Sequence
from typing import Any

from sparseops._adapters.registry import Library
from sparseops._backends.cpu.products import Gather
from sparseops._backends.interface import CheckedCall
from sparseops._core.arrays import HostArray

class Replay: ...
class Replays: ...

class ProductReplay(Replay):
    def __init__(self, gather: Gather, x: HostArray) -> None: ...

class DotsReplay(Replay):
    def __init__(self, x: HostArray, rows: HostArray, y: HostArray, columns: HostArray) -> None: ...

class LayerReplay(Replay):
    def __init__(self, kernel: Callable[..., None], *operands: HostArray | None) -> None: ...

def replay(
    operation: Any,
    patterns: Sequence[Any],
    operands: Sequence[Any],
    options: Sequence[Any],
    out: object,
    library: Library | None,
) -> Any: ...
def record(job: CheckedCall) -> Sequence[Any]: ...
