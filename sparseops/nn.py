"""Sparse layers and functions for PyTorch models. Importing this also defines the operators that saved programs use."""

import sparseops._integrations.torch.routes  # noqa: F401
from sparseops._integrations.torch.nn.attention import scaled_dot_product_attention
from sparseops._integrations.torch.nn.convolution import SparseConv2d
from sparseops._integrations.torch.nn.linear import SparseLinear
from sparseops._integrations.torch.nn.matrix import SparseMatrix
from sparseops._integrations.torch.nn.swapping import _untie_if_stored_sparse, densify, sparsify  # noqa: F401

__all__ = ["SparseConv2d", "SparseLinear", "SparseMatrix", "densify", "scaled_dot_product_attention", "sparsify"]
