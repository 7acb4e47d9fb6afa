"""The machine: what it is, and its memory."""

import ctypes
import platform
import re
import tracemalloc
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import sparseops as so
from sparseops._backends.cpu.quota import memory_limit
from sparseops._cli.bench.timing import Call, Device

# About what the benchmark holds at once: for each item of a dense operand, and for each entry of a matrix.
_BYTES_PER_ITEM, _BYTES_PER_ENTRY = 24, 100
_SET_THP_DISABLE, _GET_THP_DISABLE = 41, 42  # Requests of Linux's prctl.


def _field(file: str, name: str) -> str | None:
    """The value of a named line in one of Linux's status files, or None."""
    with suppress(OSError):
        if found := re.search(rf"^{name}\s*:\s*(.+)$", Path(file).read_text(), re.MULTILINE):
            return found[1]
    return None


def describe(device: Device, threads: int) -> dict[str, Any]:
    """What a reader needs to know to repeat a run."""
    info = so.info()
    return {
        "version": info["version"],
        "cpu": _field("/proc/cpuinfo", "model name") or platform.machine(),
        "isa": info["isa"],
        "threads": threads,
        "device": device.name,
        "gpu": info["cuda"]["devices"].get(device.name),
        "copy_bytes_per_second": device.bandwidth,
        "system": platform.platform(),
        "python": platform.python_version(),
    }


def waiting_share() -> float:
    """The share of this process's runnable time that it has spent waiting for a core; 0 where that is unknown."""
    running = waiting = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            ran, waited, _ = map(int, path.read_text().split())
            running, waiting = running + ran, waiting + waited
    return waiting / max(running + waiting, 1)


def require_memory(what: str, *, items: float = 0, entries: float = 0) -> None:
    """Refuse work on that many dense items and sparse entries if the system would kill the process for it."""
    size = memory_limit()
    if (needed := items * _BYTES_PER_ITEM + entries * _BYTES_PER_ENTRY) > size:
        raise MemoryError(f"{what} needs about {needed / 1e9:,.0f} GB, and this machine has {size / 1e9:.0f} GB")


def peak_memory(call: Call) -> int:
    """The most bytes that a call adds, its result included.

    Tracing sees NumPy's arrays exactly, but not the C code's allocations. On Linux the resident size shows those.
    """
    with ExitStack() as stack:
        before = None
        with suppress(OSError, AttributeError):
            libc = ctypes.CDLL(None)
            libc.malloc_trim(0)  # Or freed blocks would be reused unseen.
            # Huge pages would round every allocation up to megabytes.
            stack.callback(libc.prctl, _SET_THP_DISABLE, libc.prctl(_GET_THP_DISABLE, 0, 0, 0, 0), 0, 0, 0)
            libc.prctl(_SET_THP_DISABLE, 1, 0, 0, 0)
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            before = _resident_peak()
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        call()
        return max(tracemalloc.get_traced_memory()[1], 0 if before is None else _resident_peak() - before)


def _resident_peak() -> int:
    return 1024 * int((_field("/proc/self/status", "VmHWM") or "0").split()[0])
