"""Launch plans: a recorded call, to be made again on other arrays of the same layouts."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

from sparseops._backends.cuda.launch import VECTOR_BYTES
from sparseops._backends.cuda.verdicts import FailedCheck
from sparseops._cuda.array import DeviceArray, Memory
from sparseops._cuda.pool import Loan
from sparseops._cuda.queue import submit
from sparseops._cuda.recording import Recording

# A plan takes all its scratch at once. With more than this, the kernels outlast the general path's Python anyway.
MOST_SCRATCH_BYTES = 1 << 28

# Tells the library of `out`, if the call has one, that a kernel has written it.
_NoteWrite: TypeAlias = Callable[[Any], None] | None


class LaunchPlan:
    """A recorded call. It never changes, and holds no memory but the matrix's own, so threads can share it."""

    __slots__ = ("_allocators", "_clashes", "_commands", "_memories", "_note_write", "_results")

    def __init__(self, recording: Recording, results: dict[int, DeviceArray], note_write: _NoteWrite) -> None:
        """`results` maps each result's slot to its array, in the order in which the call returns them."""
        self._note_write = note_write
        slots, first, gpu = recording.slots, len(recording.arguments), recording.arguments[0].memory.gpu
        self._clashes = _clashes(recording)
        self._allocators = [
            slot.library.result_allocator(results[number])
            if number in results
            else slot.library.scratch_allocator(gpu, slot.size)
            for number, slot in enumerate(slots[first:], first)
        ]
        self._results = itemgetter(*[number - first for number in results]) if results else None
        self._commands = []
        for command, varying in recording.commands:
            words = array("q", command.words)
            patches = [(at, slot, words[at] - slots[slot].pointer) for at, slot in varying]
            self._commands.append((command.work, command.before, words, command.after, patches))
        # One memory stands for all that `submit` would treat alike, and keeps the constants among them alive.
        alike: dict[Any, list[Memory]] = defaultdict(list, {(slot.library, None): [] for slot in slots})
        for memory in recording.constants:
            alike[memory.library, memory.reused_on].append(memory)
        self._memories = [Memory(gpu, library, kept, reused_on) for (library, reused_on), kept in alike.items()]

    def run(self, addresses: list[int], out: Any) -> Any:
        """Repeat the call on arguments at `addresses`, and return its results or `out`.

        Return None, with nothing of the caller's written, if the general path must do it.
        """
        for slot, low, high in self._clashes:
            if low < addresses[-1] - addresses[slot] < high:
                return None
        addresses, arrays, calls = addresses[:], [], []
        try:
            for make, address_of in self._allocators:
                try:
                    arrays.append(made := make())
                except (MemoryError, RuntimeError):  # The general path may need less, and otherwise explains.
                    return None
                addresses.append(address := address_of(made))
                if address % VECTOR_BYTES:
                    return None
            for work, before, template, after, patches in self._commands:
                words = template[:]
                for at, slot, shift in patches:
                    words[at] = addresses[slot] + shift
                calls.append((work, (*before, words, *after)))
            submit(self._memories, calls)
        except FailedCheck:
            return None
        finally:
            for made in arrays:
                if type(made) is Loan:
                    made.idle.append(made)
        if self._note_write is not None:
            self._note_write(out)
        return out if self._results is None else self._results(arrays)


# All that the general path may look at in a call, apart from the contents of its arrays.
LaunchPlanKey: TypeAlias = tuple[Hashable, ...]
LaunchPlans: TypeAlias = dict[LaunchPlanKey, LaunchPlan]


def _clashes(recording: Recording) -> list[tuple[int, int, int]]:
    """For each argument that does not start where `out` does, the distances from it at which `out` overlaps it."""
    if not recording.has_out:
        return []
    *inputs, out = recording.arguments
    found, (out_start, out_end) = [], out.extent()
    for slot, dense in enumerate(inputs):
        if dense.pointer != out.pointer:
            (start, end), distance = dense.extent(), out.pointer - dense.pointer
            found.append((slot, start - out_end + distance, end - out_start + distance))
    return found


def plan_of(recording: Recording, results: Sequence[DeviceArray], note_write: _NoteWrite) -> LaunchPlan | None:
    """The launch plan of a recording, or None if the call may do more than the recorded work.

    A call with `out` has no `results`.
    """
    slots, arguments = recording.slots, recording.arguments
    if not (recording.is_repeatable and recording.commands):
        return None
    if any(low < arguments[-1].pointer - arguments[slot].pointer < high for slot, low, high in _clashes(recording)):
        return None
    by_slot: dict[int, DeviceArray] = {}
    for dense in results:
        number = recording.slot_of(dense.memory)
        if number is None or number < len(arguments) or number in by_slot or dense.pointer != slots[number].pointer:
            return None
        if dense.extent() != (dense.pointer, dense.pointer + slots[number].size):
            return None
        by_slot[number] = dense
    scratch = [slot for number, slot in enumerate(slots) if number >= len(arguments) and number not in by_slot]
    # Scratch that outlives the call has gone into a cache, so the next call will do less.
    if any(slot.memory() is not None for slot in scratch) or sum(slot.size for slot in scratch) > MOST_SCRATCH_BYTES:
        return None
    if any(slot.pointer % VECTOR_BYTES for slot in slots[len(arguments) :]):
        return None
    return LaunchPlan(recording, by_slot, note_write)
