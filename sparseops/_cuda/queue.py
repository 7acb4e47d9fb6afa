"""Queueing work in order with the streams of the arrays' libraries."""

from collections.abc import Callable

from sparseops._cuda.array import DeviceArray, DeviceLibrary, Memory
from sparseops._cuda.pool import Block
from sparseops._cuda.streams import LEGACY_DEFAULT, order


def enqueue(memories: list[Memory], work: Callable[..., object], *arguments: object) -> None:
    """Call `work`, which queues on the default stream, after the callers' earlier work and before their later."""
    gpu, current, at_risk = memories[0].gpu, {}, []
    for memory in memories:
        if (library := memory.library) not in current:
            current[library] = library.stream(gpu)
        # An allocator that does not wait for the current stream could hand this out while the work still uses it.
        if memory.reused_on is not None and memory.reused_on != current[library]:
            at_risk.append(memory)
    others = {stream for stream in current.values() if stream > LEGACY_DEFAULT}
    with gpu:
        for stream in others:
            order(stream, LEGACY_DEFAULT)
        work(*arguments)
        for stream in others:
            order(LEGACY_DEFAULT, stream)
        if at_risk:
            gpu.in_flight.hold(at_risk)


def hand_over(dense: DeviceArray, library: DeviceLibrary) -> None:
    """Make a library's stream wait for the work on an array that another library allocated."""
    gpu, owner = dense.memory.gpu, dense.memory.owner
    if library.stream(gpu) > LEGACY_DEFAULT and isinstance(owner, Block):
        gpu.pool.retire(owner)
    enqueue([dense.memory, Memory(gpu, library, None)], lambda: None)
