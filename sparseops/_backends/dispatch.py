"""From a device to its back end."""

from functools import cache
from typing import Any

from sparseops._backends.cpu.backend import CPU
from sparseops._backends.interface import Backend
from sparseops._core.arrays import Dense


def _load(kind: str) -> Backend[Any]:
    if kind == "cpu":
        return CPU
    from sparseops._backends.cuda.backend import CUDA

    return CUDA


@cache
def backend_of(device: str) -> Backend[Dense]:
    """The back end of "cpu", "cuda" or "cuda:N". It must be given only arrays whose `device` is that one."""
    return _load(device.partition(":")[0])
