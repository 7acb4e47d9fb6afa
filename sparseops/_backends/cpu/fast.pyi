from collections.abc import Sequence

from sparseops._backends.interface import Elementwise, Plans
from sparseops._core.arrays import HostArray
from sparseops._core.broadcast import Shape

def matmul(plans: Plans, transposed: bool, x: HostArray, out: object) -> HostArray | None: ...
def unchecked_matmul(
    major: object,
    minor: object,
    data: object,
    shape: object,
    compressed_axis: int | None,
    x: HostArray,
    out: HostArray = ...,
) -> HostArray | None: ...
def diagonals_matmul(
    offsets: object, data: object, shape: object, transposed: bool, x: HostArray, out: object
) -> HostArray | None: ...
def blocks_matmul(
    indptr: object, indices: object, data: object, shape: object, x: HostArray, out: object
) -> HostArray | None: ...
def masked_matmul(plans: Plans, transposed: bool, x: HostArray, y: HostArray) -> HostArray | None: ...
def elementwise(operation: str, x: object, y: object, axis: object, out: object) -> HostArray | None: ...
def remember(
    x: object, y: object, axis: int, out: object, call: Elementwise, stored_shape: Shape, axes: Shape | None
) -> None: ...
def messages(graph: object, operands: Sequence[object], options: Sequence[object]) -> HostArray | None: ...
def remember_messages(
    graph: object, operands: Sequence[object], options: Sequence[object], call: object, out: object
) -> None: ...
