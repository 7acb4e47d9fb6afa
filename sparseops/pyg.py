"""Faster layers for PyTorch Geometric models."""

from sparseops._integrations.pyg.switch import accelerate

__all__ = ["accelerate"]
