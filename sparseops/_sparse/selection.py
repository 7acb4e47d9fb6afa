"""Which elements of a shared array are a matrix's values, after a conversion or for one item of a batch."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from sparseops._adapters.dense import as_dense, library_of, shape_of
from sparseops._adapters.registry import Library
from sparseops._adapters.torch_tracing import is_compiling
from sparseops._backends.layout import contiguous, move, take, to_host
from sparseops._core.arrays import Dense, HostArray
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import INT64, native


class Selection(NamedTuple):
    """The elements `array[window][order]` of an array of `shape`. Taking them costs time only for those selected.

    It is applied on each call: a view would not follow a tensor that gets new memory, nor a copy of the array.
    """

    shape: Shape
    window: int | slice | None = None  # Along the first axis.
    order: tuple[Any, ...] = ()  # If not empty, for each axis of the window an index array of the array's library.

    @classmethod
    def at(cls, places: Dense, shape: Shape, library: Library) -> "Selection":
        """The selection of the elements at `places`, which count in C order."""
        if len(shape) == 1:
            return cls(shape, None, (library.wrap(places),))
        coordinates = np.unravel_index(to_host(places), shape)
        return cls(shape, None, tuple(library.wrap(move(each.copy(), places.device)) for each in coordinates))

    def places(self) -> HostArray:
        """The places of the selected elements, counted in C order: the inverse of `at`."""
        order = [to_host(as_dense(each, "order")).astype(INT64, copy=False) for each in self.order]
        if self.window is None:
            return order[0] if len(order) == 1 else np.ravel_multi_index(order, self.shape)
        if isinstance(self.window, slice):
            start, stop = self.window.start, self.window.stop
        else:
            start, stop = (prod(self.shape[1:]) * each for each in (self.window, self.window + 1))
        return start + order[0] if order else np.arange(start, stop)

    def of(self, array: Any) -> Any:
        """The selected elements as a vector of the array's library, through which a gradient passes."""
        if (shape := shape_of(array, "data")) != self.shape:
            raise ValueError(
                f"the data that this matrix shares had shape {self.shape}, but now has {tuple(shape)}. "
                "Call asparse() or with_data() again, or take the item from its batch again."
            )
        library = library_of(array)
        if library.records_history or is_compiling() or len(self.order) > 1:
            part = array if self.window is None else array[self.window]
            return part[self.order] if self.order else part
        # Our own kernel uses every core, and serves GPUArrays, which cannot be indexed by an array.
        dense = as_dense(array, "data")
        return library.wrap(_taken(dense if self.window is None else dense[self.window], *self.order))

    def reordered(self, order: Dense, library: Library) -> "Selection":
        """This selection's elements in another order."""
        shuffle = Selection(order.shape, None, (library.wrap(order),))
        return self._replace(order=tuple(map(shuffle.of, self.order)) or shuffle.order)

    def narrowed(self, window: int | slice) -> "Selection":
        """One item's part of a batch's selection, which must have no window of its own."""
        if self.order:
            return self._replace(order=tuple(each[window] for each in self.order))
        return self._replace(window=window)


def _taken(vector: Dense, order: Any = None) -> Dense:
    return vector if order is None else take(contiguous(vector, native(vector.dtype)), as_dense(order, "order"))
