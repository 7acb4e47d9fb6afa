"""Patterns as operators take them: two index tensors, the sizes, and two flags for the format."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparseops._adapters.dense import require_untraced
from sparseops._adapters.registry import Parts
from sparseops._integrations.torch.mirrors import pattern_behind, tensors_for
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.pattern import AnyPattern, Pattern

# An operator's arguments for one pattern. The sizes are those of the entries as they are stored.
SCHEMA = ("Tensor first", "Tensor second", "SymInt rows", "SymInt columns", "bool compressed", "bool transposed")
# Kernels run on the legacy default stream, which no CUDA graph can capture. PyTorch has the tag from 2.8.
UNCAPTURED = {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


class TensorPattern:
    """A pattern whose indices are in tensors that may be traced, and so cannot be read or trusted yet."""

    plans = None

    def __init__(self, first: Tensor, second: Tensor, sizes: Sequence[int], compressed: bool, transposed: bool) -> None:
        self.first, self.second, self.sizes = first, second, sizes
        self.compressed, self.transposed = compressed, transposed

    @property
    def shape(self) -> tuple[int, int]:
        return self.sizes[self.transposed], self.sizes[not self.transposed]

    @property
    def nnz(self) -> int:
        return self.second.shape[0]

    @property
    def device(self) -> str:
        return str(self.second.device)

    @property
    def compressed_axis(self) -> int | None:
        return int(self.transposed) if self.compressed else None

    @property
    def T(self) -> "TensorPattern":
        return TensorPattern(self.first, self.second, self.sizes, self.compressed, not self.transposed)

    def on(self, first: Tensor, second: Tensor) -> "TensorPattern":
        """The same pattern, in tensors that a transform has wrapped or unwrapped."""
        return TensorPattern(first, second, self.sizes, self.compressed, self.transposed)

    def resolve(self) -> Pattern:
        for indices in (self.first, self.second):
            require_untraced(indices, "the matrix's pattern")
        return self.prepared()

    def prepared(self) -> Pattern:
        """`resolve`, for the body of an operator, where tensors are real."""
        if not self.compressed:
            pattern = pattern_behind(self.first, self.second, "coo", (self.sizes[0], self.sizes[1]))
            return pattern.T if self.transposed else pattern
        return pattern_behind(self.first, self.second, "csc" if self.transposed else "csr", self.shape)


def tensor_pattern(first: Tensor, second: Tensor, format: str, shape: tuple[int, int]) -> TensorPattern:
    """A `TensorPattern` from the index arrays, format and shape that a matrix's constructor takes."""
    is_csc = format == "csc"
    return TensorPattern(first, second, shape[::-1] if is_csc else shape, format != "coo", is_csc)


def arguments_of(pattern: AnyPattern) -> list[Any]:
    """What an operator takes for a pattern."""
    if isinstance(pattern, TensorPattern):
        return [pattern.first, pattern.second, *pattern.sizes, pattern.compressed, pattern.transposed]
    entries = pattern.resolve().entries
    return [*entries.mirror, *entries.shape, entries.compressed, pattern.transposed]


def pattern_of(arguments: Sequence[Any]) -> TensorPattern:
    """The inverse of `arguments_of`."""
    first, second, rows, columns, compressed, transposed = arguments
    return TensorPattern(first, second, (rows, columns), compressed, transposed)


def traced_pattern(parts: Parts, prefix: str) -> TensorPattern:
    """What a constructor makes of traced indices: the traced program copies and checks them on each run."""
    arrays = parts.first, parts.second
    first, second = (each if isinstance(each, Tensor) else torch.tensor(np.asarray(each)) for each in arrays)
    if len(parts.shape) != 2:
        raise ValueError(f"shape must be two sizes, but it is {parts.shape}")
    # `torch.jit.trace` gives sizes as tensors, but records an operator's as constants. Converting one warns of that.
    rows, columns = (int(each) if isinstance(each, Tensor) else each for each in parts.shape)
    first, second = _checked(first, second, rows, columns, parts.format, prefix)
    return tensor_pattern(first, second, parts.format, (rows, columns))


@torch.library.custom_op("sparseops::checked_pattern", mutates_args=(), **UNCAPTURED)
def _checked(first: Tensor, second: Tensor, rows: int, columns: int, format: str, prefix: str) -> tuple[Tensor, Tensor]:
    """Checked copies of a traced constructor's indices."""
    return tensors_for(checked_pattern(Parts(format, first, second, None, (rows, columns)), prefix).entries)


@_checked.register_fake
def _(first: Tensor, second: Tensor, rows: int, columns: int, format: str, prefix: str) -> tuple[Tensor, Tensor]:
    return first.new_empty(first.shape, dtype=torch.int64), second.new_empty(second.shape, dtype=torch.int64)
