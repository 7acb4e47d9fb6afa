"""From a device to its back end. The layers that serve every device reach one only through here."""

import re
from functools import cache
from typing import Any

from sparseops._adapters.torch import is_device
from sparseops._backends.cpu.backend import CPU
from sparseops._backends.interface import Backend, FastPath, HostBackend
from sparseops._core.arrays import Dense

HOST: HostBackend = CPU
# The fast paths of the back ends that have been loaded. No other can have recorded a call.
FAST_PATHS: list[FastPath] = [CPU.fast_path]


@cache
def _cuda() -> Backend[Any]:
    from sparseops._backends.cuda.backend import CUDA

    FAST_PATHS[1:] = [CUDA.fast_path]
    return CUDA


@cache
def backend_of(device: str) -> Backend[Dense]:
    """The back end of "cpu", "cuda" or "cuda:N". It must be given only arrays whose `device` is that one."""
    backend: Backend[Any] = CPU if device == "cpu" else _cuda()
    return backend


def parse_device(device: object) -> str:
    """Return "cpu", or "cuda:N" for a device that exists."""
    if not isinstance(device, str) and not is_device(device):
        raise TypeError(f'device must be "cpu", "cuda" or "cuda:N", but it is a {type(device).__name__}')
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,9}))?", str(device))
    if not match:
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", but it is {device!r}')
    return backend_of(match[0]).memory.resolve_device(int(match[1]) if match[1] else None)
