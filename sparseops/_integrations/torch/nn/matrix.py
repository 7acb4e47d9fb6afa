"""A matrix as a module: its pattern is in buffers, and its values are in a parameter or a buffer."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from sparseops._adapters.torch import TORCH
from sparseops._api.matrix import Matrix, asparse
from sparseops._api.products import matmul
from sparseops._backends.layout import copy_of
from sparseops._core.dtypes import native
from sparseops._integrations.torch.index_cache import pattern_in
from sparseops._integrations.torch.patterns import tensor_pattern
from sparseops._ops.call import call
from sparseops._ops.linear import LINEAR
from sparseops._sparse.matrix import SparseLike, matrix_on
from sparseops._sparse.pattern import FORMATS, AnyPattern
from sparseops._sparse.values import Shared, read

# The keys of a pattern in a checkpoint, which must never change. They tell the formats apart.
_INDEX_NAMES = {
    "csr": ("crow_indices", "col_indices"),
    "csc": ("ccol_indices", "row_indices"),
    "coo": ("row_indices", "col_indices"),
}
_KEYS = ("sizes", "values", *sorted({name for names in _INDEX_NAMES.values() for name in names}))


class _Lent(Shared):
    """A module's values, in a matrix that may outlive the module's pattern. The lease ends with that."""

    __slots__ = ("lease",)

    def __init__(self, array: Tensor, lease: SimpleNamespace) -> None:
        super().__init__(array)
        self.lease = lease

    def fetch(self) -> Any:
        if self.lease.has_ended:
            raise ValueError("the module whose values this matrix shares has loaded another pattern. Call it again.")
        return self.array


class SparseMatrix(nn.Module):  # type: ignore[misc]
    """A module that holds a sparse matrix, so that it is saved, loaded, moved and cast with its model.

    ``m()`` gives the matrix, which shares the module's values, and ``m(x)`` gives ``matrix @ x``. Once the module has
    loaded another pattern, an earlier matrix raises a ValueError: call ``m()`` again.

    Parameters
    ----------
    a : sparse matrix
        It is copied, and keeps its format and entry order.
    trainable : bool
        Whether `values` is a parameter, and not a buffer. Those of a pattern start as ones.

    Examples
    --------
    >>> import torch, sparseops.nn
    >>> m = sparseops.nn.SparseMatrix(so.COO([0, 1], [1, 2], torch.tensor([5.0, 6.0]), shape=(2, 3)), trainable=True)
    >>> m(torch.ones(3)).tolist(), [name for name, _ in m.named_parameters()]
    ([5.0, 6.0], ['values'])
    """

    __module__ = "sparseops.nn"  # Pickles name the class by its public path.
    values: Tensor | None
    sizes: Tensor

    def __init__(self, a: SparseLike, *, trainable: bool = False) -> None:
        super().__init__()
        matrix = asparse(a, copy=False)
        if matrix.ndim != 2:
            raise ValueError(f"a must be a 2-D sparse matrix, but it has shape {matrix.shape}")
        pattern, operand = matrix._pattern.resolve(), matrix._operand()
        self.shape, self.format = pattern.shape, FORMATS[pattern.compressed_axis]
        self._lease = SimpleNamespace(has_ended=False)
        for name, indices in zip(_INDEX_NAMES[self.format], pattern.arrays, strict=True):
            self.register_buffer(name, TORCH.wrap(copy_of(indices, pattern.entries.index_dtype)))
        self.register_buffer("sizes", torch.tensor(self.shape, device=pattern.device))
        values = None
        if operand is not None:
            dense = read(operand, pattern)
            values = TORCH.wrap(copy_of(dense, native(dense.dtype)))
        elif trainable:
            values = torch.ones(pattern.nnz, device=pattern.device)
        if not trainable:
            self.register_buffer("values", values)
        elif values is not None and (values.is_floating_point() or values.is_complex()):
            self.values = nn.Parameter(values)
        else:
            raise TypeError(f"a must have float or complex values to be trainable, but they are {matrix.dtype}")

    @property
    def nnz(self) -> int:
        """The number of entries."""
        return self._indices()[1].shape[0]

    @property
    def dtype(self) -> torch.dtype | None:
        """That of the values; None for a pattern."""
        return None if self.values is None else self.values.dtype

    @property
    def device(self) -> torch.device:
        """Where the tensors are."""
        return self.sizes.device

    def forward(self, x: Tensor | None = None) -> Any:
        """Return the matrix, or its product with `x`."""
        values = None
        if self.values is not None:
            is_kept = x is None and not TORCH.is_traced(self.values)
            values = _Lent(self.values, self._lease) if is_kept else Shared(self.values)
        matrix: Matrix = matrix_on(self._pattern(), values)
        return matrix if x is None else matmul(matrix, x)

    def extra_repr(self) -> str:
        return f"{self.format}, shape={self.shape}, nnz={self.nnz}"

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        """It serves as the weight of `functional.linear`. PyTorch's fused Transformer layers see this, and unfuse."""
        return linear(*args, **kwargs or {}) if function is nn.functional.linear else NotImplemented

    def _indices(self) -> tuple[Tensor, Tensor]:
        first, second = _INDEX_NAMES[self.format]
        return getattr(self, first), getattr(self, second)

    def _pattern(self) -> AnyPattern:
        """That which the buffers hold now: `functional_call` and tracers replace them without notice."""
        first, second = self._indices()
        if TORCH.is_traced(second):
            return tensor_pattern(first, second, self.format, self.shape)
        return pattern_in(first, second, self.format, self.shape)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *others: Any
    ) -> None:
        """Check the checkpoint before anything changes, and make room for its number of entries."""
        names = _INDEX_NAMES[self.format]
        found = {name: state_dict[prefix + name] for name in _KEYS if prefix + name in state_dict}
        try:
            self._check(found)
        except (TypeError, ValueError) as error:
            place = f"{prefix[:-1]!r} in the checkpoint" if prefix else "the checkpoint"
            raise ValueError(f"{place} is not a valid {self.format.upper()} matrix here: {error}") from None
        is_same = all(_are_equal(getattr(self, name), found[name]) for name in names if name in found)
        for name in names if names[0] in found else ():
            setattr(self, name, torch.empty_like(found[name], device=self.device))
        if not is_same:
            self._lease.has_ended, self._lease = True, SimpleNamespace(has_ended=False)
        if self.values is not None and self.values.shape != (self.nnz,):
            _resize(self.values, self.nnz)
        elif self.values is not None and not is_same and not metadata.get("assign_to_params_buffers"):
            # An earlier `state_dict` keeps the old pattern, and so must keep the old values.
            self.values.data, self.values.grad = self.values.detach().clone(), None
        super()._load_from_state_dict(state_dict, prefix, metadata, *others)

    def _check(self, found: Mapping[str, Any]) -> None:
        for name, tensor in found.items():
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{name} must be a tensor, but it is a {type(tensor).__name__}")
        if "sizes" in found and found["sizes"].tolist() != list(self.shape):
            raise ValueError(f"its sizes are {found['sizes'].tolist()}, but the module's shape is {self.shape}")
        nnz, (first, second) = self.nnz, _INDEX_NAMES[self.format]
        if found.keys() - {"sizes", "values"}:  # Also the indices of another format.
            needed = (first, second) if self.values is None else (first, second, "values")
            if missing := [name for name in needed if name not in found]:
                raise ValueError(f"it has a pattern, but no {missing[0]}")
            nnz = pattern_in(found[first], found[second], self.format, self.shape).nnz
        if "values" in found and found["values"].shape != (nnz,):
            raise ValueError(f"it has {nnz} entries, but its values have shape {tuple(found['values'].shape)}")


def _are_equal(own: Tensor, given: Tensor) -> bool:
    return not own.is_meta and own.shape == given.shape and own.equal(given.to(own))


def _resize(values: Tensor, nnz: int) -> None:
    """A parameter must stay the same object, since an optimizer may hold it already."""
    dtype, values.grad = values.dtype, None
    # While an earlier loss lives, autograd expects gradients of the old shape, until it sees the dtype change.
    values.data = values.new_empty(0, dtype=torch.float64 if dtype == torch.float32 else torch.float32)
    values.data = values.new_empty(nnz, dtype=dtype)


def linear(input: Tensor, weight: SparseMatrix, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias, contiguous."""
    if "values" in weight.__dict__:  # As after pruning: a hook computes them, and runs only if the module is called.
        weight()
    return call(LINEAR, (weight._pattern(),), (weight.values, input, bias))
