from sparseops._backends.cpu.tiles import Tiling
from sparseops._backends.interface import Epilogue
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import DType

class Gather:
    tiling: Tiling | None
    def __init__(
        self,
        indptr: HostArray,
        indices: HostArray,
        columns: int,
        values: HostArray | None,
        dtype: DType,
        is_constant: bool,
    ) -> None: ...
    def run(self, x: HostArray, out: HostArray, epilogue: Epilogue[HostArray] | None = None) -> int: ...

def scatter(
    targets: HostArray,
    sources: HostArray,
    compressed: bool,
    values: HostArray | None,
    x: HostArray,
    out: HostArray,
    epilogue: Epilogue[HostArray] | None,
) -> None: ...
def multiply_diagonals(offsets: HostArray, data: HostArray, transposed: bool, x: HostArray, out: HostArray) -> None: ...
def multiply_blocks(indptr: HostArray, indices: HostArray, data: HostArray, x: HostArray, out: HostArray) -> None: ...
def dots(x: HostArray, rows: HostArray, y: HostArray, columns: HostArray, out: HostArray) -> int: ...
