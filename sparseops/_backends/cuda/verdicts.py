"""The outcome of a kernel that checks its data, and reading it on the host."""

import struct

import numpy as np

from sparseops._backends.cuda.launch import driver_command
from sparseops._backends.cuda.memory import filled
from sparseops._core.dtypes import INT64
from sparseops._cuda.array import DeviceArray
from sparseops._cuda.driver import pycuda
from sparseops._cuda.queue import submit
from sparseops._cuda.recording import CURRENT


def new_verdict(like: DeviceArray) -> DeviceArray:
    """A device int64 for the outcome of a check. It is -1 unless the kernel finds something."""
    return filled((), INT64, like, 0xFF)


def read_verdict(verdict: DeviceArray) -> int:
    """Wait for the device, and return a check's outcome. A launch plan repeats the read, and stops unless it is -1."""
    found, recording = np.empty(1, INT64), CURRENT.recording
    submit([verdict.memory], [(pycuda().memcpy_dtoh, (found, verdict.pointer))])
    if recording and found[0] == -1:
        recording.note_check(driver_command(_require_passed, verdict))
    elif recording:
        recording.note_other_work([verdict.memory])
    return int(found[0])


class FailedCheck(Exception):
    """A launch plan has met data for which it was not made."""


def _require_passed(words: bytes) -> None:
    pycuda().memcpy_dtoh(found := bytearray(8), *struct.unpack("q", words))
    if found != b"\xff" * 8:
        raise FailedCheck
