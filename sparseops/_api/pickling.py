"""The stored form of a matrix. Every release opens that of each earlier one.

Version 1 has `shape`, `device`, the two index arrays under their names, and `data`: None, a NumPy array that the
matrix owns, or a tensor that it shares. Version 2 is written only for what that cannot say:

- `data` is shared whatever it is, so it stays tied to an array that is stored beside the matrix;
- `tied_indices` is None, or says that `data` is a sparse matrix, and which two index arrays it must have;
- `order` is None, or gives each entry's position among those values, in C order if `data` is a dense matrix.
"""

from typing import Any

from sparseops._adapters.dense import as_dense, library_of
from sparseops._adapters.registry import Parts
from sparseops._adapters.sparse import as_foreign
from sparseops._api.devices import parse_device
from sparseops._backends.layout import copy_of, move, to_host
from sparseops._core.dtypes import native
from sparseops._sparse.checks import INDEX_NAMES, checked_order, checked_pattern
from sparseops._sparse.matrix import Sparse
from sparseops._sparse.pattern import Pattern
from sparseops._sparse.tied import Tied
from sparseops._sparse.values import Picked, Reordered, Shared, Values, moved, read, values_from

_KEYS = {1: ("data", "shape", "device"), 2: ("data", "shape", "device", "tied_indices", "order")}


def state_of(matrix: Sparse) -> dict[str, Any]:
    pattern, values = matrix._pattern.resolve(), matrix._values
    indices = dict(zip(INDEX_NAMES[matrix._format], map(to_host, pattern.arrays), strict=True))
    state = {"version": 1, "shape": pattern.shape, "device": pattern.device, **indices}
    order = None
    if isinstance(values, Reordered):
        order, values = to_host(as_dense(values.order, "order")), values.source
    if isinstance(values, Picked):
        order, values = to_host(as_dense(values.order, "order")), Shared(values.array)
    if isinstance(values, Tied):
        tied_indices = tuple(map(to_host, values.indices))
        return state | {"version": 2, "data": values.source.matrix, "tied_indices": tied_indices, "order": order}
    if isinstance(values, Shared) and (library := library_of(values.array)).pickles:
        if order is None and library.records_history:
            return state | {"data": values.array}
        return state | {"version": 2, "data": values.array, "tied_indices": None, "order": order}
    return state | {"data": None if values is None else to_host(read(values.operand(), pattern))}


def from_state(format: str, state: Any) -> tuple[Pattern, Values | None]:
    """Everything is checked again. Shared values choose the device, since their library may have moved them."""
    _require_complete(state, INDEX_NAMES[format])
    first, second = (state[name] for name in INDEX_NAMES[format])
    pattern, data = checked_pattern(Parts(format, first, second, None, state["shape"])), state["data"]
    if state["version"] == 1 and not library_of(data).records_history:
        values, home = values_from(data, pattern, copy=True), _on(pattern, state["device"])
        return home, values if values is None or home is pattern else moved(values, pattern, home)
    if state["version"] == 1 or state["tied_indices"] is None:
        dense = as_dense(data, "data")
        pattern = _on(pattern, dense.device)
        if dense.ndim == 2 and state.get("order") is not None:
            order = move(checked_order(state["order"], pattern.nnz, dense.size), pattern.device)
            return pattern, Picked(data, dense.shape, library_of(data).wrap(order))
        values = values_from(data, pattern, copy=False)
    else:
        source = as_foreign(data, "data")
        data = source.parts("data", differentiable=False).data
        pattern = _on(pattern, as_dense(data, "data").device)
        stored = [as_dense(each, "tied_indices") for each in state["tied_indices"]]
        first, second = (move(copy_of(each, native(each.dtype)), pattern.device) for each in stored)
        values = Tied(source, (first, second))
    if state["version"] == 1 or state["order"] is None or values is None:
        return pattern, values
    return pattern, Reordered(
        values, library_of(data).wrap(move(checked_order(state["order"], pattern.nnz, pattern.nnz), pattern.device))
    )


def _require_complete(state: Any, index_names: tuple[str, str]) -> None:
    version = state.get("version") if isinstance(state, dict) else None
    if type(version) is not int or version not in _KEYS:
        raise ValueError(
            f"the pickled matrix has format version {version!r}, but this release reads up to version {max(_KEYS)}. "
            "Upgrade sparseops."
        )
    if missing := [key for key in (*index_names, *_KEYS[version]) if key not in state]:
        raise ValueError(f"the pickled matrix lacks its {', '.join(missing)}")


def _on(pattern: Pattern, device: object) -> Pattern:
    target = parse_device(device)
    return pattern if target == pattern.device else pattern.moved(target)
