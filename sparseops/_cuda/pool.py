"""A pool of device memory, because the driver's own allocation and release wait for the device.

PyCUDA's pool aborts the process if a block is dropped while no context is current. Here a dropped block only
joins a list. Our work is all on one stream, so the block can be used again at once.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from sparseops._cuda.driver import pycuda

# Sizes are rounded up to 2**this steps for each doubling. More waste less of a block, and find a free one less often.
LOG2_STEPS = 3
SMALLEST_BLOCK = 512
# Idle blocks beyond this share of the device go back to the driver, where other libraries can have them.
IDLE_SHARE = 1 / 8


@lru_cache(maxsize=1024)
def _rounded(size: int) -> int:
    return size + -size % max(1 << max(size.bit_length() - 1 - LOG2_STEPS, 0), SMALLEST_BLOCK)


class Loan(NamedTuple):
    """The driver's allocation, and the list of idle ones that it joins when it is given back."""

    allocation: Any
    pointer: int
    idle: "list[Loan]"


class Block:
    """A loan that is given back when the last reference goes."""

    __slots__ = ("_loan", "idle", "pointer")

    def __init__(self, loan: Loan) -> None:
        self._loan, self.pointer, self.idle = loan, loan.pointer, loan.idle

    def __del__(self) -> None:
        self.idle.append(self._loan)


class Pool:
    """The memory pool of one device. List operations are atomic, so threads need no lock."""

    def __init__(self, device: str, context: Callable[[], AbstractContextManager[None]]) -> None:
        self._device, self._context = device, context
        self._retired: list[Loan] = []  # Dropped blocks that go back to the driver before the next one is taken.
        self._idle: defaultdict[int, list[Loan]] = defaultdict(list, {0: self._retired})
        # Without reuse each array is an allocation of its exact size, which memory checkers need.
        self.reuses = os.environ.get("SPARSEOPS_CUDA_POOL") != "0"

    def borrow(self, size: int) -> Loan:
        idle = self._retired
        if self.reuses:
            size = _rounded(size)
            idle = self._idle[size]
            try:
                return idle.pop()
            except IndexError:
                pass
        with self._context():
            idle_bytes = sum(each * len(blocks) for each, blocks in self._idle.copy().items())
            if self._retired or idle_bytes > IDLE_SHARE * pycuda().mem_get_info()[1]:
                self._release_idle()
            allocation = self._from_driver(size)
        return Loan(allocation, int(allocation), idle)

    def retire(self, block: Block) -> None:
        """Have a block freed, not reused, when it is dropped, since another stream may still be using it then."""
        block.idle = self._retired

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
                    allocations.append(blocks.pop().allocation)
        if allocations:
            pycuda().Context.synchronize()  # The driver does not promise to wait for work that still uses them.
        for allocation in allocations:
            allocation.free()
