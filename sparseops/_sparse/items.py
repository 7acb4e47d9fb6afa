"""From matrices to a batch, and back."""

from collections.abc import Sequence
from typing import Any

from sparseops._core.arrays import require_device
from sparseops._sparse.array import SparseArray
from sparseops._sparse.batch import batch_on
from sparseops._sparse.blocks import block_at, joined
from sparseops._sparse.joined import Joined, joined_values
from sparseops._sparse.matrix import matrix_on
from sparseops._sparse.selection import Selection
from sparseops._sparse.values import Owned, reordered


def stacked(matrices: Sequence[SparseArray]) -> Any:
    """The batch that has these matrices as its items."""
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


def item_of(batch: SparseArray, position: int) -> Any:
    """The item of a batch at a valid `position`, in time proportional to the item's own entries."""
    pattern, values = batch._pattern, batch._values
    window: int | slice = position
    if not batch._shares_pattern:
        pattern, window = block_at(pattern.resolve(), batch._count, position)
    if values is None:
        return matrix_on(pattern, None)
    if isinstance(values, Joined):
        return matrix_on(pattern, reordered(values.sources[position], pattern, None))
    if isinstance(values, Owned):
        return matrix_on(pattern, Owned(values.array[window], values.library, pattern.plans))
    whole = Selection((*batch._items(), batch._pattern.nnz)) if values.selection is None else values.selection
    return matrix_on(pattern, values.selecting(whole.narrowed(window)))
