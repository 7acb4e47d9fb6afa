"""A matrix as a module: its pattern is private, and its values are in a parameter or a buffer."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn

from sparseops._adapters.registry import Parts
from sparseops._adapters.torch import TORCH
from sparseops._adapters.torch_private import is_still_loading
from sparseops._adapters.torch_tracing import has_no_memory, is_recording
from sparseops._api.matrix import asparse
from sparseops._api.products import matmul
from sparseops._backends.layout import copy_of
from sparseops._core.dtypes import native
from sparseops._integrations.torch.index_cache import pattern_in
from sparseops._integrations.torch.nn.checkpoints import DIGEST, replace_contents, stored_pattern
from sparseops._integrations.torch.nn.held_pattern import (
    INDEX_NAMES,
    HeldPattern,
    has_digest,
    require_digest,
    snapshots,
)
from sparseops._integrations.torch.nn.weights import linear
from sparseops._integrations.torch.patterns import tensor_pattern
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.matrix import SparseLike, matrix_on
from sparseops._sparse.pattern import FORMATS, AnyPattern, Pattern
from sparseops._sparse.values import Shared, read

_PATTERN_KEYS = ("crow_indices", "ccol_indices", "row_indices", "col_indices", "sizes")
_PRODUCTS = (torch.matmul, torch.mm, torch.mv, torch.spmm, torch.sparse.mm, Tensor.matmul, Tensor.__matmul__)


def _pattern_attribute(name: str) -> property:
    """The attribute for one of a pattern's keys in a checkpoint. Reading it gives a copy."""

    def get(module: "SparseMatrix") -> Tensor:
        if name != "sizes" and name not in INDEX_NAMES[module.format]:
            raise AttributeError(name)
        return module._given[name] if name in module._given else module._held.shown[name]

    return property(get)


class SparseMatrix(nn.Module):  # type: ignore[misc]
    """A module that holds a sparse matrix, so that it is saved, loaded, moved and cast with its model.

    ``m(x)`` and ``m @ x`` give ``matrix @ x``, and ``m()`` gives the matrix, which shares the module's values. Once
    the module has another pattern, or another tensor as its values, that matrix raises a ValueError: call ``m()``
    again. The indices in ``state_dict()`` are copies: to change the pattern, load one.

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
    __array_ufunc__ = None  # Makes NumPy leave `array @ module` to us.
    values: Tensor | None
    _buffers: dict[str, Any]
    _held: HeldPattern
    _given: dict[str, Tensor]  # Tensors that stand in for the held pattern's. They are compared on each call.

    crow_indices, ccol_indices, row_indices, col_indices, sizes = map(_pattern_attribute, _PATTERN_KEYS)

    def __init__(self, a: SparseLike, *, trainable: bool = False) -> None:
        super().__init__()
        matrix = asparse(a, copy=False)
        if matrix.ndim != 2:
            raise ValueError(f"a must be a 2-D sparse matrix, but it has shape {matrix.shape}")
        pattern, operand = matrix._pattern.resolve(), matrix._operand()
        self.shape, self.format = pattern.shape, FORMATS[pattern.compressed_axis]
        self._held, self._given = HeldPattern(pattern), {}
        values = None
        if operand is not None:
            dense = read(operand, pattern)
            values = TORCH.wrap(copy_of(dense, native(dense.dtype))).clone()  # PyTorch can resize only its own memory.
        elif trainable:
            values = torch.ones(pattern.nnz, device=pattern.device)
        if not trainable:
            self.register_buffer("values", values)
        elif values is not None and (values.is_floating_point() or values.is_complex()):
            self.values = nn.Parameter(values)
        else:
            raise TypeError(f"a must have float or complex values to be trainable, but they are {matrix.dtype}")
        self.register_buffer(DIGEST, self._held.new_digest(pattern.device))

    def __setattr__(self, name: str, value: Any) -> None:
        """`functional_call` sets a pattern's attribute to a caller's tensor for one call, and then to its copy again.

        The compiler of PyTorch 2.6 would not run a property's setter.
        """
        if name not in _PATTERN_KEYS:
            super().__setattr__(name, value)
        elif value is self._held.shown.get(name):
            self._given.pop(name, None)
        else:
            self._given[name] = value

    @property
    def nnz(self) -> int:
        """The number of entries."""
        second = self._given.get(INDEX_NAMES[self.format][1])
        return self._held.pattern.nnz if second is None else second.shape[0]

    @property
    def dtype(self) -> torch.dtype | None:
        """The dtype of the values; None for a pattern."""
        return None if self.values is None else self.values.dtype

    @property
    def device(self) -> torch.device:
        """Where the tensors are."""
        return self._buffers[DIGEST].device

    def forward(self, x: Tensor | None = None) -> Any:
        """Return the matrix, or its product with `x`."""
        (pattern, checked), values = self._checked_pattern(), self.values
        if isinstance(x, Tensor) and x.layout == torch.strided:
            result = matmul(matrix_on(pattern, None if values is None else Shared(values)), x)
            return result if checked is None else result * checked
        shared = None
        if values is not None and (self._given or TORCH.is_traced(values)):
            shared = Shared(values if checked is None else values * checked)
        elif values is not None:
            shared = _ModuleValues(values, self, self._held.digest_bytes)
        matrix = matrix_on(pattern, shared)
        return matrix if x is None else matmul(matrix, x)

    def __matmul__(self, other: Any) -> Any:
        return self(other() if isinstance(other, SparseMatrix) else other)

    def __rmatmul__(self, other: Any) -> Any:
        return matmul(other, self())

    def extra_repr(self) -> str:
        return f"{self.format}, shape={self.shape}, nnz={self.nnz}"

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        """Serve as a factor, or the weight of `functional.linear`. Fused Transformer layers see this, and unfuse."""
        if function is nn.functional.linear:
            return linear(*args, **kwargs or {})
        if function in _PRODUCTS and len(args) == 2 and not kwargs:
            return args[0] @ args[1] if isinstance(args[0], SparseMatrix) else matmul(args[0], args[1]())
        if not all(kind is Tensor or issubclass(kind, SparseMatrix) for kind in types):
            return NotImplemented
        raise TypeError(
            f"{getattr(function, '__name__', function)} needs a tensor, but was given a SparseMatrix, such as a sparse "
            "layer's weight. Put layer.to_dense() in that layer's place, or pass matrix().toarray()."
        )

    def _current_values(self) -> Tensor | None:
        """The values that a call would compute with now."""
        if "values" in self.__dict__:  # As after pruning: a hook computes them, and runs only if the module is called.
            self()
        return self.values

    def _stores_values(self) -> bool:
        """Whether the values are a parameter or a buffer, and are not computed from others on each call."""
        return self._parameters.get("values", self._buffers.get("values")) is not None

    def _checked_pattern(self) -> tuple[AnyPattern, Tensor | None]:
        """The pattern to compute with. While tracing, also a scalar True, by which the result must be multiplied."""
        if self._given:
            return self._given_pattern(), None
        digest = self._buffers[DIGEST]
        if is_recording() or has_no_memory(digest):
            return self._held.pattern, torch.ops.sparseops.require_digest.default(digest, self._held.digest)
        self._held.require_unedited()
        require_digest(digest, self._held.digest_bytes)
        return self._pattern_on(digest.device), None

    def _given_pattern(self) -> AnyPattern:
        first, second = (getattr(self, name) for name in INDEX_NAMES[self.format])
        if TORCH.is_traced(first) or TORCH.is_traced(second):
            return tensor_pattern(first, second, self.format, self.shape)
        return pattern_in(first, second, self.format, self.shape)

    def _pattern_on(self, device: torch.device) -> Pattern:
        """The held pattern, which is first moved to `device` if we have kernels there."""
        held = self._held
        if device.type in ("cpu", "cuda") and str(device) != held.pattern.device:
            self._held = held = HeldPattern(held.pattern.moved(str(device)), held.digest_bytes)
        return held.pattern

    def _own_pattern(self) -> HeldPattern:
        """The pattern that `state_dict` would give now."""
        return HeldPattern(self._given_pattern().resolve()) if self._given else self._held

    def _stored_form(self) -> dict[str, Tensor]:
        """Copies of the indices and sizes, and the digest. That is all zeros if the values are another pattern's."""
        digest, held = self._buffers[DIGEST], self._own_pattern()
        if self._given:
            digest = held.new_digest(digest.device)
        elif not has_no_memory(digest) and not has_digest(digest, held.digest_bytes):
            digest = torch.zeros_like(digest)
        return snapshots(held.pattern) | {DIGEST: digest}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move the pattern with the tensors, and keep the digest through `to_empty` and `type`."""
        if self._given:
            self._hold(self._own_pattern())
        is_consistent = has_digest(self._buffers[DIGEST], self._held.digest_bytes)
        super()._apply(fn, recurse)
        digest = self._buffers[DIGEST]
        if digest.dtype != torch.uint8 or not has_digest(digest, self._held.digest_bytes):
            self._buffers[DIGEST] = self._held.new_digest(digest.device) * is_consistent
        self._pattern_on(digest.device)
        return self

    def _hold(self, held: HeldPattern) -> None:
        """Make `held` the module's pattern. The digest gets new memory, so an earlier `state_dict` keeps its own."""
        replace_contents(self._buffers[DIGEST], held.digest)
        self._held, self._given = held, {}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, tensor in self._stored_form().items():
            if name != DIGEST or tensor is not self._buffers[DIGEST]:
                destination[prefix + name] = tensor.to(self.device)

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], strict: bool, missing: list[str], *rest: Any
    ) -> None:
        """Check the checkpoint before anything changes, take its pattern, and leave its values to PyTorch."""
        own = self._own_pattern()
        held = stored_pattern(state, prefix, own, needs_values=self._stores_values())
        assigns, values = metadata.get("assign_to_params_buffers", False), state.get(prefix + "values")
        if held is not own and self.values is not None:
            self._resize_values(held.pattern.nnz, values, assigns)
        if held is not self._held:
            self._hold(held)
        absent = [name for name in (*INDEX_NAMES[self.format], "sizes") if state.pop(prefix + name, None) is None]
        missing += [prefix + name for name in absent if strict]
        digest = state.get(prefix + DIGEST)
        if values is None and INDEX_NAMES[self.format][0] in absent:
            state[prefix + DIGEST] = self._buffers[DIGEST]
        elif digest is None or digest.dtype != torch.uint8 or not has_digest(digest, held.digest_bytes):
            state[prefix + DIGEST] = held.new_digest(held.pattern.device if values is None else values.device)
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
        self._pattern_on(self.device)

    def _resize_values(self, nnz: int, stored: Any, assigns: bool) -> None:
        """Resize the values to receive `stored`, which have another pattern. An earlier `state_dict` keeps its own."""
        values: Any = self.values
        if not self._stores_values() or has_no_memory(values):
            if values.shape != (nnz,):
                raise ValueError(
                    f"the checkpoint has {nnz} entries, but the module's {len(values)} values are masked or sharded, "
                    "so their number is fixed. Load the checkpoint before that is done."
                )
        elif assigns:
            placeholder = torch.empty(nnz, dtype=values.dtype, device="meta")
            is_parameter = isinstance(values, nn.Parameter)
            self.values = nn.Parameter(placeholder, values.requires_grad) if is_parameter else placeholder
        else:
            replace_contents(values, stored)

    def __getstate__(self) -> dict[str, Any]:
        """A stored format: the module's attributes, with the tensors of its checkpoint among the buffers."""
        state = {name: value for name, value in super().__getstate__().items() if name not in ("_held", "_given")}
        return state | {"_buffers": self._buffers | self._stored_form()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The inverse of `__getstate__`. Pickles of release 70d2180 also have a `_lease`, and no digest."""
        super().__setstate__({name: value for name, value in state.items() if name != "_lease"})
        self._buffers = dict(self._buffers)
        given = {name: self._buffers.pop(name) for name in INDEX_NAMES[self.format]}
        device, is_loading = self._buffers.pop("sizes").device, any(map(is_still_loading, given.values()))
        first, second = _no_entries(self.format, self.shape) if is_loading or device.type == "meta" else given.values()
        self._held = HeldPattern(checked_pattern(Parts(self.format, first, second, None, self.shape)))
        self._given = given if is_loading else {}
        self._buffers.setdefault(DIGEST, self._held.new_digest(device))


def _no_entries(format: str, shape: tuple[int, int]) -> tuple[list[int], list[int]]:
    return [] if format == "coo" else [0] * (shape[format == "csc"] + 1), []


class _ModuleValues(Shared):
    """The values of a matrix from ``module()``. Reading them raises once the module has other values or entries."""

    __slots__ = ("digest", "module")

    def __init__(self, array: Tensor, module: SparseMatrix, digest: bytes) -> None:
        super().__init__(array)
        self.module, self.digest = module, digest

    def fetch(self) -> Any:
        module = self.module
        if module._given or module._held.digest_bytes != self.digest:
            raise ValueError("the module whose values this matrix shares has loaded another pattern. Call it again.")
        values, (_, checked) = module._current_values(), module._checked_pattern()
        if values is not self.array and module._stores_values():
            raise ValueError("the module has replaced the tensor of values that this matrix shares. Call it again.")
        return values if checked is None else values * checked

    def __deepcopy__(self, memo: dict[int, Any]) -> "_ModuleValues":
        twin = _ModuleValues(deepcopy(self.fetch(), memo), deepcopy(self.module, memo), self.digest)
        return twin.selecting(self.selection)
