from sparseops._core.arrays import HostArray

def segment(
    reduce: str,
    src: HostArray,
    indptr: HostArray,
    rows: HostArray | None,
    entries: HostArray | None,
    argmax: HostArray | None,
    out: HostArray,
) -> None:
    """Each position in `indptr` has a row of `src`, and a number for `argmax`. None stands for the position."""

def bounds(index: HostArray, indptr: HostArray) -> None: ...
def accumulate(reduce: str, src: HostArray, index: HostArray, argmax: HostArray | None, out: HostArray) -> bool:
    """False, having done nothing, if it is better to group the rows."""

def spread(values: HostArray, index: HostArray, argmax: HostArray, out: HostArray) -> None: ...
