"""A pool of device memory, because the driver's own allocation and release wait for the device.

PyCUDA's pool aborts the process if a block is dropped while no context is current. Here a dropped block only
joins a list. Our work is all on one stream, so the block can be used again at once.
"""

import os
from collections import defaultdict
from contextlib import suppress
from typing import Any

from sparseops._cuda.driver import pycuda

# Sizes are rounded up to 2**this steps for each doubling. More waste less of a block, and find a free one less often.
LOG2_STEPS = 3
SMALLEST_BLOCK = 512
# Idle blocks beyond this share of the device go back to the driver, where other libraries can have them.
IDLE_SHARE = 1 / 8


class Block:
    """Memory that returns to its pool when the last reference goes."""

    __slots__ = ("_allocation", "_idle", "pointer")

    def __init__(self, allocation: Any, idle: list[Any]) -> None:
        self._allocation, self._idle, self.pointer = allocation, idle, int(allocation)

    def __del__(self) -> None:
        self._idle.append(self._allocation)


class Pool:
    """One device's blocks. Its context must be current. List operations are atomic, so threads need no lock."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._idle: defaultdict[int, list[Any]] = defaultdict(list)
        # Without reuse each array is an allocation of its exact size, which memory checkers need.
        self.reuses = os.environ.get("SPARSEOPS_CUDA_POOL") != "0"

    def allocate(self, size: int) -> Block:
        if not self.reuses:
            self._release_idle()
            return Block(self._from_driver(size), self._idle[0])
        step = max(1 << max(size.bit_length() - 1 - LOG2_STEPS, 0), SMALLEST_BLOCK)
        size += -size % step
        with suppress(IndexError):
            return Block(self._idle[size].pop(), self._idle[size])
        idle_bytes = sum(each * len(blocks) for each, blocks in self._idle.copy().items())
        if idle_bytes > IDLE_SHARE * pycuda().mem_get_info()[1]:
            self._release_idle()
        return Block(self._from_driver(size), self._idle[size])

    def _from_driver(self, size: int) -> Any:
        cuda = pycuda()
        for _ in range(2 if size < 2**63 else 0):
            try:
                return cuda.mem_alloc(size)
            except cuda.MemoryError:
                self._release_idle()
        free, total = cuda.mem_get_info()
        raise MemoryError(
            f"{self._device} is out of memory: {size:,} bytes are needed, and {free:,} of {total:,} are free. "
            "Drop arrays, empty other libraries' caches, or work in smaller batches."
        )

    def _release_idle(self) -> None:
        allocations = []
        for blocks in self._idle.copy().values():
            with suppress(IndexError):
                while True:
                    allocations.append(blocks.pop())
        if allocations:
            pycuda().Context.synchronize()  # The driver does not promise to wait for work that still uses them.
        for allocation in allocations:
            allocation.free()
