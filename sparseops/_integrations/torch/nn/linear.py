"""A linear layer whose weight is sparse."""

import sys
from importlib import import_module
from typing import Any, Self

from torch import Tensor, nn

from sparseops._integrations.torch.nn.layer import SparseLayer, effective_parameter, largest_entries
from sparseops._integrations.torch.nn.matrix import SparseMatrix
from sparseops._integrations.torch.nn.weights import apply_weight
from sparseops._ops.linear import LINEAR
from sparseops._sparse.matrix import SparseLike

# The dense layers that `SparseLinear` stands for, by the names that its pickles give them.
_DENSE_CLASSES = {
    "torch": ("torch.nn", "Linear"),
    "transformers": ("transformers.pytorch_utils", "Conv1D"),
    "pyg": ("torch_geometric.nn.dense.linear", "Linear"),
}


def linear_classes() -> dict[str, type]:
    """The classes of `_DENSE_CLASSES` whose libraries have been imported."""
    found = {origin: getattr(sys.modules.get(module), name, None) for origin, (module, name) in _DENSE_CLASSES.items()}
    return {origin: kind for origin, kind in found.items() if kind is not None}


class SparseLinear(SparseLayer):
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
    _origin = "torch"  # The library of the dense layer.

    def __init__(self, weight: SparseLike, bias: Tensor | None = None) -> None:
        super().__init__(weight, bias)
        self.out_features, self.in_features = self.weight.shape

    @classmethod
    def from_dense(cls, linear: nn.Module, *, sparsity: float | None = None) -> Self:
        """Return a copy of a layer with its non-zero weights, less the smallest until `sparsity` of all are gone.

        The layer is PyTorch's or PyG's ``Linear``, or transformers' ``Conv1D``. One on the meta device gives a layer
        with no entries, to load a checkpoint into.
        """
        origin = next((origin for origin, kind in linear_classes().items() if isinstance(linear, kind)), None)
        if origin is None:
            raise TypeError(
                f"linear must be PyTorch's or PyG's Linear or transformers' Conv1D, but it is a {type(linear).__name__}"
            )
        weight = effective_parameter(linear, "weight")
        if nn.parameter.is_lazy(weight):
            raise ValueError("linear is lazy, and has no weights yet. Call it once first.")
        matrix = largest_entries(weight.T if origin == "transformers" else weight, sparsity)
        layer = cls(matrix, effective_parameter(linear, "bias"))
        layer._origin = origin
        return layer._with_settings_of(linear, weight)

    def forward(self, input: Tensor) -> Tensor:
        """Return ``input @ weight.T + bias``, for an input whose last axis has `in_features`."""
        if isinstance(weight := self._modules.get("weight"), SparseMatrix):
            return apply_weight(LINEAR, weight, input, self._bias())
        return nn.functional.linear(input, self._as_matrix(self.weight), self.bias)  # Since tied to a dense weight.

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"

    def _new_dense(self) -> nn.Module:
        module, name = _DENSE_CLASSES[self._origin]
        kind = getattr(import_module(module), name)
        if self._origin == "transformers":
            return kind(self.out_features, self.in_features)
        initializers = (self.weight_initializer, self.bias_initializer) if self._origin == "pyg" else ()
        return kind(self.in_features, self.out_features, self.bias is not None, *initializers)

    def _dense_attributes(self) -> dict[str, Any]:
        own = ("_origin", "in_features", "out_features")
        return {name: value for name, value in super()._dense_attributes().items() if name not in own}

    def _dense_shape(self) -> tuple[int, ...]:
        shape = self.out_features, self.in_features
        return shape[::-1] if self._origin == "transformers" else shape

    def _as_matrix(self, weight: Tensor) -> Tensor:
        return weight.T if self._origin == "transformers" else weight

    def _as_weight(self, matrix: Tensor) -> Tensor:
        return self._as_matrix(matrix).contiguous()
