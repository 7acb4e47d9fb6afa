"""Sparse layers and functions for PyTorch models. Importing this also defines the operators that saved programs use."""

import sparseops._integrations.torch.routes  # noqa: F401
from sparseops._integrations.torch.attention import scaled_dot_product_attention

__all__ = ["scaled_dot_product_attention"]
