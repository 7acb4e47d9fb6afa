"""The CUDA back end: the only importer of PyCUDA, which it imports on first use."""

from sparseops._cuda.array import DeviceArray, empty, is_packed, overlap, start_of
from sparseops._cuda.copying import copy, take, to_host
from sparseops._cuda.elementwise import elementwise
from sparseops._cuda.graph import attention, edge_softmax, gsddmm, gspmm
from sparseops._cuda.libraries import library_of, resolve_device, upload
from sparseops._cuda.pattern import expand, first_fall, first_outside, group
from sparseops._cuda.products import masked_matmul, matmul, mv
from sparseops._cuda.runtime import describe

__all__ = [
    "DeviceArray",
    "attention",
    "copy",
    "describe",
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
    "library_of",
    "masked_matmul",
    "matmul",
    "mv",
    "overlap",
    "resolve_device",
    "start_of",
    "take",
    "to_host",
    "upload",
]
