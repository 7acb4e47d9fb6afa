"""Noting what a call allocates and queues, so that a launch plan can do the same for other arrays.

Memory is of three kinds. That of the call's arguments, and what it allocates, *varies*: each has a slot, for its
address in the call at hand. The rest is constant: a matrix's own arrays, and its cached forms.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from sparseops._cuda.array import DeviceArray, DeviceLibrary, Memory

_P = ParamSpec("_P")
_T = TypeVar("_T")

# A call with more commands than this gains little from a plan, which would be large.
MOST_COMMANDS = 48


class Command(NamedTuple):
    """A call `work(*before, words, *after)` that queues something on the default stream."""

    work: Callable[..., object]
    before: tuple[Any, ...]
    words: bytes
    after: tuple[Any, ...]
    pointers: Sequence[tuple[int, Memory]]  # The byte offset of each address in `words`, and what it points into.


class Slot(NamedTuple):
    """Memory whose address varies from call to call: an argument's, or one that the call allocates."""

    memory: "weakref.ref[Memory]"  # Weak, so that scratch is freed as early as in a call that is not recorded.
    pointer: int
    size: int  # In bytes.
    library: DeviceLibrary


class _Current(threading.local):
    recording: "Recording | None" = None


CURRENT = _Current()


class Recording:
    """`with Recording(...)` notes the calling thread's work. The last of the arguments is `out`, if it `has_out`."""

    def __init__(self, arguments: Sequence[DeviceArray], has_out: bool) -> None:
        self.arguments, self.has_out = arguments, has_out
        self.slots: list[Slot] = []
        # Each command without its pointers, and (word number, slot) for each of its addresses that varies.
        self.commands: list[tuple[Command, list[tuple[int, int]]]] = []
        self.constants: set[Memory] = set()
        # True until the host does something that a plan could not, such as reading what a kernel wrote.
        self.is_repeatable = True
        self._numbers: dict[int, int] = {}
        self._is_caching = self._has_touched_out = False
        for dense in arguments:
            self._add_slot(dense)

    def __enter__(self) -> Self:
        self._outer, CURRENT.recording = CURRENT.recording, self
        return self

    def __exit__(self, *error: object) -> None:
        CURRENT.recording = self._outer

    def _add_slot(self, dense: DeviceArray) -> None:
        self._numbers[id(dense.memory)] = len(self.slots)
        self.slots.append(Slot(weakref.ref(dense.memory), dense.pointer, dense.size * dense.itemsize, dense.library))

    def slot_of(self, memory: Memory) -> int | None:
        """The number of the slot of `memory`, or None if it is constant."""
        number = self._numbers.get(id(memory))
        return number if number is not None and self.slots[number].memory() is memory else None

    def note_allocation(self, dense: DeviceArray) -> None:
        if self.is_repeatable and not self._is_caching:
            self._add_slot(dense)

    def note_command(self, command: Command) -> None:
        if self._is_caching or len(self.commands) == MOST_COMMANDS:
            self.note_other_work([memory for _, memory in command.pointers])
        elif self.is_repeatable:
            varying = []
            for offset, memory in command.pointers:
                if (slot := self.slot_of(memory)) is None:
                    self.constants.add(memory)
                else:
                    varying.append((offset // 8, slot))
                    self._has_touched_out |= self.has_out and slot == len(self.arguments) - 1
            self.commands.append((command._replace(pointers=()), varying))

    def note_check(self, command: Command) -> None:
        """Note a check on the data. A plan stops if it fails and the call starts over, so `out` must be unwritten."""
        if self._has_touched_out:
            self.is_repeatable = False
        self.note_command(command)

    def note_other_work(self, memories: Sequence[Memory]) -> None:
        """Note work that a plan would leave out. That is sound only if it fills a cache from constant memory."""
        if not self._is_caching or any(self.slot_of(memory) is not None for memory in memories):
            self.is_repeatable = False

    def caching(self, function: Callable[..., _T], *arguments: object) -> _T:
        """Call a function that fills a cache, whose work and allocations a plan leaves out."""
        was_caching, self._is_caching = self._is_caching, True
        try:
            return function(*arguments)
        finally:
            self._is_caching = was_caching


def recorded(allocate: Callable[_P, DeviceArray]) -> Callable[_P, DeviceArray]:
    """Decorate a library's `allocate`, so that recordings note its memory.

    A plan would take unnoted memory for constant, and share it between calls.
    """

    @wraps(allocate)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> DeviceArray:
        if (recording := CURRENT.recording) is None:
            return allocate(*args, **kwargs)
        CURRENT.recording = None  # A plan will call the allocator, so what that does is no part of it.
        try:
            dense = allocate(*args, **kwargs)
        finally:
            CURRENT.recording = recording
        recording.note_allocation(dense)
        return dense

    return call


def once(source: DeviceArray, function: Callable[..., _T], *arguments: object) -> _T:
    """Call a function whose result is cached for as long as `source` lasts. Plans leave it out if that is constant."""
    recording = CURRENT.recording
    if recording is None or recording.slot_of(source.memory) is not None:
        return function(*arguments)
    return recording.caching(function, *arguments)
