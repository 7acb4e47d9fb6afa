"""Queueing work in order with the streams of the arrays' libraries."""

import os
from collections.abc import Callable, Iterable, Sequence
from ctypes import c_void_p
from typing import Any

from sparseops._cuda.array import DeviceArray, DeviceLibrary, Memory
from sparseops._cuda.driver import call, library
from sparseops._cuda.pool import Block
from sparseops._cuda.recording import CURRENT, Command
from sparseops._cuda.streams import LEGACY_DEFAULT


def submit(memories: Sequence[Memory], calls: Iterable[tuple[Callable[..., object], Sequence[Any]]]) -> None:
    """Make calls that queue on the default stream, after the callers' earlier work and before their later."""
    gpu, context = memories[0].gpu, c_void_p()
    if os.getpid() != gpu.process or library().cuCtxGetCurrent(context) or context.value != gpu.handle:
        with gpu:
            submit(memories, calls)
        # As after any call of the CUDA runtime, a thread that had no context gets one, which PyCUDA's functions need.
        # Only the first device's may stay: another would change other libraries' default device.
        if not context and gpu.ordinal == 0:
            call("cuCtxSetCurrent", gpu.handle)
        return
    current, others, at_risk = {}, [], []
    for memory in memories:
        if (owner := memory.library) not in current:
            current[owner] = stream = LEGACY_DEFAULT if owner.stream is None else owner.stream(gpu.ordinal)
            if stream > LEGACY_DEFAULT and stream not in others:
                others.append(stream)
        # An allocator that does not wait for the current stream could hand this out while the work still uses it.
        if memory.reused_on is not None and memory.reused_on != current[owner]:
            at_risk.append(memory)
    try:
        for stream in others:
            gpu.events.order(stream, LEGACY_DEFAULT)
        for work, arguments in calls:
            work(*arguments)
    except gpu.cuda.Error as error:
        raise gpu.translated(error, gpu.name) from error
    finally:
        for stream in others:
            gpu.events.order(LEGACY_DEFAULT, stream)
        if at_risk:
            gpu.in_flight.hold(at_risk)
        if gpu.in_flight.held:
            gpu.in_flight.release_finished()


def enqueue(memories: list[Memory], work: Callable[..., object], *arguments: object) -> None:
    """`submit` one call, which no launch plan can repeat."""
    if recording := CURRENT.recording:
        recording.note_other_work(memories)
    submit(memories, [(work, arguments)])


def enqueue_commands(commands: Sequence[Command]) -> None:
    """`submit` commands that use the same memory, and that a launch plan can repeat."""
    if recording := CURRENT.recording:
        for command in commands:
            recording.note_command(command)
    calls = [(work, (*before, words, *after)) for work, before, words, after, _ in commands]
    submit([memory for _, memory in commands[0].pointers], calls)


def hand_over(dense: DeviceArray, receiver: DeviceLibrary, stream: int) -> None:
    """Make a library's current stream wait for the work on an array that another library allocated."""
    gpu, owner = dense.memory.gpu, dense.memory.owner
    if stream > LEGACY_DEFAULT and isinstance(owner, Block):
        gpu.pool.retire(owner)
    submit([dense.memory, Memory(gpu, receiver, None)], ())
