from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType

CPU: int

def device_type(array: object) -> int | None: ...
def is_on_cuda(array: object) -> bool: ...

class Borrowed:
    pointer: int
    shape: Shape
    strides: Shape
    dtype: DType
    writable: bool
    def __init__(self, array: object, name: str, **options: int) -> None: ...
