"""A linear layer whose weight is sparse, and putting such layers into a model."""

from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from sparseops._adapters.torch_private import has_own_hooks
from sparseops._api.matrix import CSR, Matrix, asparse
from sparseops._integrations.torch.nn.matrix import SparseMatrix, linear
from sparseops._sparse.matrix import SparseLike


class SparseLinear(nn.Module):  # type: ignore[misc]
    """`torch.nn.Linear` with a sparse weight. Training changes its values, and never its pattern.

    Parameters
    ----------
    weight : sparse matrix, (out_features, in_features)
        It is copied into a trainable `SparseMatrix`, the attribute `weight`.
    bias : tensor, (out_features,), optional
        It is copied into a parameter.

    Examples
    --------
    >>> import torch, sparseops.nn
    >>> layer = sparseops.nn.SparseLinear.from_dense(torch.nn.Linear(20, 10), sparsity=0.9)
    >>> layer.weight.nnz, layer(torch.ones(4, 20)).shape
    (20, torch.Size([4, 10]))
    """

    __module__ = "sparseops.nn"  # Pickles name the class by its public path.
    bias: Tensor | None

    def __init__(self, weight: SparseLike, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight = SparseMatrix(weight, trainable=True)
        self.out_features, self.in_features = self.weight.shape
        if bias is not None and not isinstance(bias, Tensor):
            raise TypeError(f"bias must be a tensor or None, but it is a {type(bias).__name__}")
        if bias is not None and bias.shape != (self.out_features,):
            raise ValueError(f"bias must have shape ({self.out_features},), like a column, but has {tuple(bias.shape)}")
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias.detach().clone()))

    @classmethod
    def from_dense(cls, linear: nn.Linear, *, sparsity: float | None = None) -> Self:
        """Return a copy of a layer with its non-zero weights, less the smallest until `sparsity` of all are gone.

        A layer on the meta device gives one with no entries, to load a checkpoint into.
        """
        if not isinstance(linear, nn.Linear):
            raise TypeError(f"linear must be a torch.nn.Linear, but it is a {type(linear).__name__}")
        weight, bias = _parameter(linear, "weight"), _parameter(linear, "bias")
        pruned = 0 if sparsity is None else round(_fraction(sparsity, "sparsity") * weight.numel())
        layer = cls(_largest(weight.detach(), pruned), bias).train(linear.training)
        layer.weight.requires_grad_(weight.requires_grad)
        if layer.bias is not None:
            layer.bias.requires_grad_(bias.requires_grad)
        return layer.to("meta") if weight.is_meta else layer

    def to_dense(self) -> nn.Linear:
        """Return a copy as a `torch.nn.Linear`, with zeros where there is no entry."""
        entries, values = self.weight().tocoo(), self.weight.values
        assert values is not None
        places = tuple(torch.asarray(each, copy=True, device=values.device) for each in (entries.row, entries.col))
        weight = values.new_zeros(self.weight.shape).index_put_(places, values.detach(), accumulate=True)
        dense = nn.Linear(self.in_features, self.out_features, bias=False, device="meta")
        dense.weight = nn.Parameter(weight, values.requires_grad)
        if self.bias is not None:
            dense.bias = nn.Parameter(self.bias.detach().clone(), self.bias.requires_grad)
        return dense.train(self.training)

    def forward(self, input: Tensor) -> Tensor:
        """Return ``input @ weight.T + bias``, for an input whose last axis has `in_features`."""
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


def sparsify(model: nn.Module, *, min_sparsity: float = 0.5) -> nn.Module:
    """Swap each `torch.nn.Linear` of a model for a `SparseLinear`, if enough of its weights are zero.

    Subclasses stay as they are. So do layers whose `forward` was replaced, and those with hooks other than the ones of
    `torch.nn.utils.prune`.

    Parameters
    ----------
    model : torch.nn.Module
        It is changed in place. Make its optimizer afterwards.
    min_sparsity : float
        The share of zeros that a layer must have. With 0, every layer is swapped.

    Returns
    -------
    torch.nn.Module
        The model, or the new layer if the model itself is swapped.

    Examples
    --------
    >>> import torch.nn.utils.prune, sparseops.nn
    >>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 2))
    >>> _ = torch.nn.utils.prune.l1_unstructured(model[0], "weight", 0.75)
    >>> [type(layer).__name__ for layer in sparseops.nn.sparsify(model)]
    ['SparseLinear', 'Linear']
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but it is a {type(model).__name__}")
    _fraction(min_sparsity, "min_sparsity")
    # PyTorch's attention reads its output layer's weight itself, and marks that layer with a subclass.
    swaps = {each: SparseLinear.from_dense(each) for each in model.modules() if _is_swapped(each, min_sparsity)}
    if model in swaps:
        return swaps[model]
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in swaps:
            model.set_submodule(name, swaps[module])
    return model


def _fraction(value: float, name: str) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, but it is a {type(value).__name__}")
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be a share from 0 to 1, but it is {value}")
    return value


@torch.enable_grad()
def _parameter(layer: nn.Linear, name: str) -> Any:
    """As the next call would use it: `torch.nn.utils.prune` leaves the attribute stale until then."""
    if hasattr(layer, f"{name}_orig") and hasattr(layer, f"{name}_mask"):
        return getattr(layer, f"{name}_orig") * getattr(layer, f"{name}_mask")
    return getattr(layer, name)


def _largest(weight: Tensor, pruned: int) -> Matrix:
    """The non-zeros that are not among the `pruned` smallest items."""
    if weight.is_meta:
        values = torch.empty(0, dtype=weight.dtype, device="cpu")
        return CSR([0] * (len(weight) + 1), [], values, shape=weight.shape)
    if pruned:
        smallest = weight.abs().flatten().topk(pruned, largest=False).indices
        weight = weight.flatten().index_fill(0, smallest, 0).view(weight.shape)
    return asparse(weight)


def _is_swapped(module: nn.Module, min_sparsity: float) -> bool:
    if parametrize.type_before_parametrizations(module) is not nn.Linear:
        return False
    if has_own_hooks(module) or "forward" in module.__dict__:
        return False
    weight = _parameter(module, "weight")
    zeros = 0 if weight.is_meta else int((weight == 0).sum())
    return zeros >= round(min_sparsity * weight.numel())  # Rounded as pruning to that share is.
