"""Sparse layers and functions for PyTorch models. Importing this also defines the operators that saved programs use."""

import sparseops._integrations.torch.routes  # noqa: F401
from sparseops._integrations.torch.nn.attention import scaled_dot_product_attention
from sparseops._integrations.torch.nn.linear import SparseLinear, sparsify
from sparseops._integrations.torch.nn.matrix import SparseMatrix

__all__ = ["SparseLinear", "SparseMatrix", "scaled_dot_product_attention", "sparsify"]
