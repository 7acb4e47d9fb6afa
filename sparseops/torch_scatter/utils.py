"""The function that programs import from ``torch_scatter.utils``."""

from sparseops._integrations.torch_scatter.layout import broadcast

__all__ = ["broadcast"]
