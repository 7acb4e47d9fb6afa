from sparseops._core.arrays import HostArray

def matmul(a: object, x: HostArray, out: object) -> HostArray | None: ...
def rmatmul(x: HostArray, a: object, out: object) -> HostArray | None: ...
def matmul_unprepared(
    major: object,
    minor: object,
    data: object,
    shape: object,
    axis: int | None,
    x: HostArray,
    out: HostArray = ...,
) -> HostArray | None: ...
def diagonals_matmul(
    offsets: object, data: object, shape: object, transposed: bool, x: HostArray, out: object
) -> HostArray | None: ...
def blocks_matmul(
    indptr: object, indices: object, data: object, shape: object, x: HostArray, out: object
) -> HostArray | None: ...
