"""The stored forms of a matrix and of a batch. Every release opens those of each earlier one.

A matrix's version 1 has `shape`, `device`, the two index arrays under their names, and `data`: None, a NumPy array that
the matrix owns, or a tensor that it shares. Version 2 is written only for what that cannot say:

- `data` is shared whatever it is, so it stays tied to an array that is stored beside the matrix;
- `tied_indices` is None, or says that `data` is a sparse array, and which two index arrays it must have;
- `order` is None, or gives each entry's position among those values, in C order if `data` is dense.

A batch has versions of its own. Version 1 is one of these:

- `matrices`, the items, if some of them share their values;
- `shape`, `device`, `format`, and the indices `first` and `second`: as `Parts` has them for a batch, or if it
  `shares_pattern` for one matrix. If it `shares_data`, the values are as in a matrix's version 2. Otherwise `data` is
  None or a NumPy array that the batch owns.
"""

from collections.abc import Sequence
from typing import Any

from sparseops._adapters.dense import as_dense, library_of
from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.registry import Parts
from sparseops._adapters.sparse import as_foreign
from sparseops._backends.dispatch import parse_device
from sparseops._backends.layout import move, to_host
from sparseops._core.broadcast import Shape
from sparseops._ops.operation import choice
from sparseops._sparse.array import SparseArray, value_items
from sparseops._sparse.batch import batch_on
from sparseops._sparse.blocks import parts_of
from sparseops._sparse.checks import INDEX_NAMES, checked_blocks, checked_order, checked_pattern, checked_shape
from sparseops._sparse.items import stacked
from sparseops._sparse.joined import Joined
from sparseops._sparse.matrix import as_matrix
from sparseops._sparse.pattern import FORMATS, Pattern
from sparseops._sparse.selection import Selection
from sparseops._sparse.tied import Tied
from sparseops._sparse.values import Shared, Values, moved, read, values_from

_TIE_KEYS = ("tied_indices", "order")
_KEYS = {1: ("data", "shape", "device"), 2: ("data", "shape", "device", *_TIE_KEYS)}
_BATCH_KEYS = {1: ("data", "shape", "device", "format", "first", "second", "shares_pattern", "shares_data", *_TIE_KEYS)}


def state_of(matrix: SparseArray) -> dict[str, Any]:
    """A matrix's pickled state, in the lowest version that can hold it."""
    pattern, ties = matrix._pattern.resolve(), _ties_of(matrix._values)
    indices = dict(zip(INDEX_NAMES[matrix._format], map(to_host, pattern.arrays), strict=True))
    state = {"version": 1, "shape": pattern.shape, "device": pattern.device, **indices}
    if ties is None:
        return state | {"data": _snapshot(matrix._values, pattern, ())}
    if all(ties[key] is None for key in _TIE_KEYS) and library_of(ties["data"]).records_history:
        return state | {"data": ties["data"]}
    return state | {"version": 2, **ties}


def batch_state_of(batch: Any) -> dict[str, Any]:
    """A batch's pickled state."""
    if isinstance(batch._values, Joined):
        return {"version": 1, "matrices": list(batch)}
    pattern, ties = batch._pattern.resolve(), _ties_of(batch._values)
    first, second = map(to_host, pattern.arrays) if batch._shares_pattern else parts_of(pattern, batch._count)[1:3]
    return {
        "version": 1,
        "shape": batch.shape,
        "device": pattern.device,
        "format": FORMATS[pattern.compressed_axis],
        "first": first,
        "second": second,
        "shares_pattern": batch._shares_pattern,
        "shares_data": ties is not None,
        **(ties or {"data": _snapshot(batch._values, pattern, batch._items()), **dict.fromkeys(_TIE_KEYS)}),
    }


def _ties_of(values: Values | None) -> dict[str, Any] | None:
    """The state of shared values: `data`, `tied_indices` and `order`.

    None if they are owned, or pickle cannot store their source.
    """
    if not isinstance(values, Shared):
        return None
    order = None if values.selection is None else values.selection.places()
    if isinstance(values, Tied):
        return {"data": values.source.matrix, "tied_indices": tuple(map(to_host, values.indices)), "order": order}
    array = values.fetch()
    return {"data": array, "tied_indices": None, "order": order} if library_of(array).pickles else None


def _snapshot(values: Values | None, pattern: Pattern, items: Shape) -> Any:
    return None if values is None else to_host(read(values.operand(), pattern, items))


def from_state(format: str, state: Any) -> tuple[Pattern, Values | None]:
    """The pattern and values of a pickled matrix, with everything checked again."""
    _require_keys(state, "matrix", (*INDEX_NAMES[format], *_keys_of_version(state, "matrix", _KEYS)))
    first, second = (state[name] for name in INDEX_NAMES[format])
    pattern = checked_pattern(Parts(format, first, second, None, state["shape"]))
    if state["version"] == 2:
        return _shared(pattern, state, ())
    if library_of(state["data"]).records_history:
        return _shared(pattern, state | dict.fromkeys(_TIE_KEYS), ())
    return _owned(pattern, state, ())


def batch_from_state(state: Any) -> SparseArray:
    """The batch of a pickled state, with everything checked again."""
    keys = _keys_of_version(state, "batch", _BATCH_KEYS)
    if "matrices" in state:
        return stacked([as_matrix(each, "matrices") for each in state["matrices"]])
    _require_keys(state, "batch", keys)
    shape, shares_pattern = checked_shape(state["shape"], 3), bool(state["shares_pattern"])
    parts = Parts(choice(state["format"], "format", tuple(INDEX_NAMES)), state["first"], state["second"], None, shape)
    pattern, order = (
        (checked_pattern(parts._replace(shape=shape[1:])), None) if shares_pattern else checked_blocks(parts)
    )
    if order is not None:
        raise ValueError("the pickled batch's entries are not in the order of their items")
    load = _shared if state["shares_data"] else _owned
    pattern, values = load(pattern, state, value_items(shape[0], shares_pattern))
    return batch_on(pattern, values, shape[0], shares_pattern=shares_pattern)


def _owned(pattern: Pattern, state: Any, items: Shape) -> tuple[Pattern, Values | None]:
    """Load values that the matrix owns, and move them and the pattern to the stored device."""
    values, home = values_from(state["data"], pattern, copy=True, items=items), _on_device(pattern, state["device"])
    return home, values if values is None or home is pattern else moved(values, pattern, home, items)


def _shared(pattern: Pattern, state: Any, items: Shape) -> tuple[Pattern, Values | None]:
    """Load shared values, and move the pattern to their device, since their library may have moved them."""
    data, tied_indices, order = state["data"], state["tied_indices"], state["order"]
    if tied_indices is not None:
        source = as_foreign(data, "data")
        data = source.parts("data", differentiable=False, rank=3 if len(data.shape) == 3 else 2).data
    dense, library = as_dense(data, "data"), library_of(data)
    pattern = _on_device(pattern, dense.device)
    selection = None
    if order is not None:
        places = move(checked_order(order, pattern.nnz, dense.size), pattern.device)
        selection = Selection.at(places, dense.shape, library)
    if tied_indices is not None:
        return pattern, Tied.to_copies(source, tied_indices, pattern.device).selecting(selection)
    if selection is None:
        return pattern, values_from(data, pattern, copy=False, items=items)
    return pattern, Shared(dense if library is NUMPY else data, selection)


def _keys_of_version(state: Any, kind: str, known: dict[int, Any]) -> Sequence[str]:
    version = state.get("version") if isinstance(state, dict) else None
    if type(version) is not int or version not in known:
        raise ValueError(
            f"the pickled {kind} has format version {version!r}, but this release reads up to version {max(known)}. "
            "Upgrade sparseops."
        )
    return known[version]


def _require_keys(state: Any, kind: str, keys: Sequence[str]) -> None:
    if missing := [key for key in keys if key not in state]:
        raise ValueError(f"the pickled {kind} lacks its {', '.join(missing)}")


def _on_device(pattern: Pattern, device: object) -> Pattern:
    target = parse_device(device)
    return pattern if target == pattern.device else pattern.moved(target)
