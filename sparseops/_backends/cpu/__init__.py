"""The CPU back end. `sparseops._backend.Backend` describes its functions."""

from sparseops._backends.cpu.elementwise import elementwise, start_of
from sparseops._backends.cpu.graph import attention, edge_softmax, gsddmm, gspmm
from sparseops._backends.cpu.layout import copy, overlap, to_host
from sparseops._backends.cpu.pattern import expand, first_fall, first_outside, group, is_packed, take
from sparseops._backends.cpu.products import masked_matmul, matmul, mv, scatter_matmul
from sparseops._backends.cpu.runtime import empty

__all__ = [
    "attention",
    "copy",
    "edge_softmax",
    "elementwise",
    "empty",
    "expand",
    "first_fall",
    "first_outside",
    "group",
    "gsddmm",
    "gspmm",
    "is_packed",
    "masked_matmul",
    "matmul",
    "mv",
    "overlap",
    "scatter_matmul",
    "start_of",
    "take",
    "to_host",
]
