"""From matrices to a batch, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparseops._adapters.dense import library_of
from sparseops._backends.layout import move
from sparseops._core.arrays import require_device
from sparseops._sparse.batch import Batched, batch_on
from sparseops._sparse.blocks import block_at, joined
from sparseops._sparse.joined import Joined, joined_values
from sparseops._sparse.matrix import Sparse, matrix_on
from sparseops._sparse.values import Owned, Picked, Reordered, Shared, Values, array_of, read, reordered


def stacked(matrices: Sequence[Sparse]) -> Any:
    """The batch of those items."""
    if not matrices:
        raise ValueError("matrices must hold at least one matrix, which gives the batch its shape")
    patterns = [each._pattern.resolve() for each in matrices]
    for position, each in enumerate(patterns):
        if each.shape != (shape := patterns[0].shape):
            raise ValueError(f"matrices[{position}] has shape {each.shape}, but matrices[0] has shape {shape}")
        require_device(each.arrays[1], f"matrices[{position}]", patterns[0].device, "matrices[0]")
    pattern = joined(patterns)
    values = joined_values([each._values for each in matrices], [each.nnz for each in patterns], pattern)
    return batch_on(pattern, values, len(patterns), shares_pattern=False)


def item_of(batch: Batched, position: int) -> Any:
    """The matrix at a position that the batch has."""
    pattern, values = batch._pattern, batch._values
    if batch._shares_pattern:
        span = slice(position * pattern.nnz, (position + 1) * pattern.nnz)
    else:
        pattern, span = block_at(pattern.resolve(), batch._count, position)
    if values is None:
        return matrix_on(pattern, None)
    if isinstance(values, Joined):
        return matrix_on(pattern, reordered(values.sources[position], pattern, None))
    if isinstance(values, Owned):
        part = values.array.reshape((values.array.size,))[span]
        return matrix_on(pattern, Owned(part, values.library, pattern.plans))
    return matrix_on(pattern, _shared_part(batch, values, position, span))


def _shared_part(batch: Batched, values: Values, position: int, span: slice) -> Values:
    """A view would not follow a tensor that gets new memory, and a copy of it would not follow the array's copy."""
    if isinstance(values, Reordered):
        return Reordered(values.source, values.order[span], values.length)
    array, nnz = array_of(values.operand()), batch._pattern.nnz
    library = library_of(array)
    if not library.pickles:
        dense = read(array, batch._pattern, batch._items())
        return Shared(library.wrap(dense[position] if batch._shares_pattern else dense[span]))
    places = library.wrap(move(np.arange(span.start, span.stop), batch._pattern.device))
    return (
        Picked(array, (*batch._items(), nnz), places) if isinstance(values, Shared) else Reordered(values, places, nnz)
    )
