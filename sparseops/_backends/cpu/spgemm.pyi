from typing import Generic, TypeVar

from sparseops._core.arrays import HostArray

_Rows = TypeVar("_Rows", bound=tuple[HostArray, HostArray, HostArray | None, int])

class Product(Generic[_Rows]):
    a: _Rows
    b: _Rows
    terms: float
    size: int
    def __init__(self, a: _Rows, b: _Rows, row_cost: float = 0) -> None: ...
    def set_operands(self, a: _Rows, b: _Rows) -> None: ...
    def count(self, row_limit: int, limit: int, indptr: HostArray) -> None: ...
    def multiply(self, drop_zeros: bool, indptr: HostArray, indices: HostArray, values: HostArray) -> None: ...
    def select(
        self,
        threshold: HostArray | None,
        by_column: bool,
        indptr: HostArray,
        indices: HostArray | None,
        values: HostArray | None,
    ) -> None: ...
    def dense(self, out: HostArray) -> None: ...
    def masked(self, third: _Rows, by_dots: bool, out: HostArray) -> None: ...
