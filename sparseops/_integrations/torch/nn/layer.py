"""What the sparse layers have in common: a weight that is a matrix, and the ways to and from a dense layer."""

from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor, nn

from sparseops._adapters.torch import TORCH
from sparseops._api.matrix import CSR, Matrix, asparse
from sparseops._backends.layout import copy_of
from sparseops._core.dtypes import INT64
from sparseops._integrations.torch.nn import pretrained
from sparseops._integrations.torch.nn.checkpoints import stored_nonzeros, stored_pattern
from sparseops._integrations.torch.nn.matrix import SparseMatrix
from sparseops._sparse.matrix import SparseLike
from sparseops._sparse.pattern import Pattern

_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))


class SparseLayer(nn.Module):  # type: ignore[misc]
    """A layer whose weight is a trainable `SparseMatrix`, with a row for each output."""

    weight: SparseMatrix
    bias: Tensor | None

    def __init__(self, weight: SparseLike, bias: Tensor | None) -> None:
        super().__init__()
        self.weight = SparseMatrix(weight, trainable=True)
        outputs = self.weight.shape[0]
        if bias is not None and not isinstance(bias, Tensor):
            raise TypeError(f"bias must be a tensor or None, but it is a {type(bias).__name__}")
        if bias is not None and bias.shape != (outputs,):
            raise ValueError(f"bias must have shape ({outputs},), like a column, but has {tuple(bias.shape)}")
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias.detach().clone()))
        pretrained.save_densely(SparseLayer)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        pretrained.save_densely(SparseLayer)

    def _bias(self) -> Tensor | None:
        """The attribute `bias`, in a tenth of the time that a module takes to find a parameter."""
        bias = self._parameters.get("bias", self)  # A pruned or parametrized bias is no parameter.
        return self.bias if bias is self else bias

    def _new_dense(self) -> nn.Module:
        """A dense layer with this one's sizes and options, and new parameters."""
        raise NotImplementedError

    def _dense_shape(self) -> tuple[int, ...]:
        """The shape of the dense layer's weight."""
        raise NotImplementedError

    def _as_matrix(self, weight: Tensor) -> Tensor:
        """The dense layer's weight with a row for each output."""
        return weight.flatten(1)

    def _as_weight(self, matrix: Tensor) -> Tensor:
        """The inverse of `_as_matrix`."""
        return matrix.view(self._dense_shape())

    def _with_settings_of(self, dense: nn.Module, weight: Tensor) -> Self:
        """Give this new layer the mode, frozen parameters and plain attributes of `dense`, whose weight is `weight`."""
        self.__dict__.update(_plain_attributes(dense) | vars(self))
        self.weight.requires_grad_(weight.requires_grad)
        if self.bias is not None:
            self.bias.requires_grad_(effective_parameter(dense, "bias").requires_grad)
        return (self.to("meta") if weight.is_meta else self).train(dense.training)

    def to_dense(self) -> nn.Module:
        """Return a copy as a dense layer, of the class that this one came from, with zeros where there is no entry."""
        with torch.device("meta"):
            dense = self._new_dense()
        vars(dense).update(self._dense_attributes())
        if isinstance(self.weight, SparseMatrix):
            with torch.enable_grad():
                values: Any = self.weight._current_values()
            weight = self._dense_weight(self.weight._checked_pattern()[0].resolve(), values)
        else:  # The layer has since been tied to a dense weight.
            values, weight = self.weight, self.weight.detach().clone()
        dense.weight = nn.Parameter(weight, values.requires_grad)
        bias = effective_parameter(self, "bias")
        dense.bias = None if bias is None else nn.Parameter(bias.detach().clone(), bias.requires_grad)
        return dense.train(self.training)

    def _dense_attributes(self) -> dict[str, Any]:
        """What a dense layer takes over from this one, beside its parameters."""
        return _plain_attributes(self)

    def _dense_weight(self, pattern: Pattern, values: Tensor) -> Tensor:
        matrix = values.new_zeros(pattern.shape)
        return self._as_weight(
            matrix.index_put_(_coordinates(pattern, values.device), values.detach(), accumulate=True)
        )

    def reset_parameters(self) -> None:
        """Draw the entries and the bias anew, as the dense layer would. The pattern stays."""
        values: Any = self.weight.values
        with torch.device(values.device), torch.no_grad():
            dense, places = self._new_dense(), _coordinates(self.weight._checked_pattern()[0].resolve(), values.device)
            values.copy_(self._as_matrix(dense.weight)[places])
            if self.bias is not None:
                self.bias.copy_(dense.bias)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """Take a dense layer's checkpoint too, whose non-zeros become the pattern."""
        for name in ("weight", "bias"):
            masked = f"{prefix}{name}_orig", f"{prefix}{name}_mask"
            if all(key in state for key in masked) and not hasattr(self, f"{name}_mask"):
                state[prefix + name] = state.pop(masked[0]) * state.pop(masked[1])
        if isinstance(self.weight, SparseMatrix) and (key := f"{prefix}weight") in state:
            weight, shape = state.pop(key), self._dense_shape()
            if not isinstance(weight, Tensor) or weight.shape != shape:
                found = f"has {tuple(weight.shape)}" if isinstance(weight, Tensor) else f"is a {type(weight).__name__}"
                raise ValueError(f"{key!r} in the checkpoint must be a tensor of shape {shape}, but it {found}")
            for name, tensor in stored_nonzeros(self._as_matrix(weight), self.weight.format).items():
                state[f"{key}.{name}"] = tensor
        super()._load_from_state_dict(state, prefix, *others)

    def _densify_checkpoint(self, state: dict[str, Any], prefix: str) -> None:
        """Replace the keys of this layer's matrix by the dense layer's `weight`."""
        keys = [key for key in state if key.startswith(f"{prefix}weight.")]
        if keys:
            held = stored_pattern(state, f"{prefix}weight.", self.weight._own_pattern(), needs_values=False)
            values = state.get(f"{prefix}weight.values", self.weight._current_values())
            state[f"{prefix}weight"] = self._dense_weight(held.pattern, values)
        for key in keys:
            del state[key]


def _coordinates(pattern: Pattern, device: torch.device) -> tuple[Tensor, ...]:
    """The row and the column of each entry, with which to index a dense matrix."""
    return tuple(TORCH.wrap(copy_of(pattern.ids(axis), INT64)).to(device) for axis in (0, 1))


def _plain_attributes(layer: nn.Module) -> dict[str, Any]:
    """A layer's sizes and options, and the marks that libraries leave on it."""
    attributes = ((name, value) for name, value in vars(layer).items() if name not in _MODULE_ATTRIBUTES)
    return {name: value for name, value in attributes if not isinstance(value, Tensor) and not callable(value)}


@torch.enable_grad()
def effective_parameter(layer: nn.Module, name: str) -> Any:
    """A parameter as the next call would use it: `torch.nn.utils.prune` leaves the attribute stale until then."""
    if hasattr(layer, f"{name}_orig") and hasattr(layer, f"{name}_mask"):
        return getattr(layer, f"{name}_orig") * getattr(layer, f"{name}_mask")
    return getattr(layer, name)


def require_share(value: float, name: str) -> float:
    """Return `value`, which must be a number from 0 to 1."""
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, but it is a {type(value).__name__}")
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be a share from 0 to 1, but it is {value}")
    return value


def largest_entries(matrix: Tensor, sparsity: float | None) -> Matrix:
    """The non-zeros of a dense matrix, less the smallest until a share `sparsity` of all items is gone."""
    pruned = 0 if sparsity is None else round(require_share(sparsity, "sparsity") * matrix.numel())
    matrix = matrix.detach()
    if matrix.is_meta:
        return CSR([0] * (len(matrix) + 1), [], torch.empty(0, dtype=matrix.dtype, device="cpu"), shape=matrix.shape)
    if pruned:
        smallest = matrix.abs().flatten().topk(pruned, largest=False).indices
        matrix = matrix.flatten().index_fill(0, smallest, 0).view(matrix.shape)
    return asparse(matrix)
