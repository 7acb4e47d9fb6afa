from sparseops._backend import Dense, Elementwise
from sparseops._broadcast import Shape
from sparseops._libraries import Array

def elementwise(call: Elementwise, x: Dense, y: Dense, out: Dense, keep_out: bool) -> bool: ...
def start_of(array: Dense) -> int: ...
def remember(
    operation: str,
    x: Array,
    y: Array,
    axis: int,
    out: Array | None,
    call: Elementwise,
    stored_shape: Shape,
    axes: Shape | None,
) -> None: ...
def repeat(operation: str, x: Array, y: Array, axis: int, out: Array | None) -> Array | None: ...
