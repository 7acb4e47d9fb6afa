"""Take another library's call or leave it, and record which and why. Nothing else writes to the report.

Deciding comes before running. A test looks at shapes, dtypes and sizes, and gives a reason to leave the call, or None.
Whichever function then runs, its exceptions reach the caller.

This module is compiled because every small call passes through it, and because a Python frame would move the line that
the library's warnings point to.
"""

import os
from time import perf_counter

from sparseops._api.runtime import ACCELERATED

cimport cython
from cpython.object cimport PyObject

cdef extern from *:
    """
    static _Thread_local Py_hash_t running_library;
    static _Thread_local double inner_seconds;
    """
    # The library whose call this thread is in, or 0; and the time of other libraries' calls within that one.
    Py_hash_t running_library
    double inner_seconds
    # Cython would copy the keywords of each call.
    object PyObject_Call(function, args, PyObject *keywords)

TAKEN = "taken"
# What a test gives for a call that is not of the operation's kind, such as a product with a scalar.
UNLISTED = "unlisted"

THRESHOLD_VARIABLE = "SPARSEOPS_ACCELERATE_THRESHOLD"
# Multiplications. With fewer, a product gains less than our checks cost.
DEFAULT_THRESHOLD = 30_000


class Small(str):
    """A reason to leave a call that is too short to time without slowing it. Such calls are only counted."""


@cython.final
cdef class Settings:
    """Whether the switch is on, and the size below which calls are left. At 0, even calls that lose are taken."""

    cdef public bint is_on
    cdef public object threshold


@cython.final
cdef class Tally:
    """The calls of one library and operation that had one outcome."""

    cdef readonly long long calls
    cdef readonly double seconds


cdef Settings _settings = Settings()
cdef dict _tallies = {}, _remarks = {}, _totals = ACCELERATED
cdef object _Small = Small, _UNLISTED = UNLISTED
settings = _settings
settings.threshold = DEFAULT_THRESHOLD


def read_threshold():
    """The threshold that the environment asks for now."""
    text = os.environ.get(THRESHOLD_VARIABLE) or str(DEFAULT_THRESHOLD)
    if not text.isdecimal():
        raise ValueError(f"{THRESHOLD_VARIABLE} must be a number of multiplications, such as 0, but it is {text!r}")
    return int(text)


def tallies():
    """Every tally so far, by its library, operation and outcome."""
    return _tallies.copy()


def remark(sentence):
    """Put a sentence in the report, once, on something that is no call: a library that cannot be covered, say."""
    _remarks[sentence] = None


def remarks():
    """Every remark so far."""
    return tuple(_remarks)


cdef Tally tally_of(library, operation, reason):
    key = library, operation, TAKEN if reason is None else reason
    return _tallies.get(key) or _tallies.setdefault(key, Tally())


cdef int add_call(Tally tally, reason) except -1:
    tally.calls += 1
    _totals["taken" if reason is None else "left"] += 1
    return 0


def count(library, operation, reason):
    """Record a call that the caller runs itself, untimed. The call was taken if `reason` is None."""
    if running_library != hash(library):
        add_call(tally_of(library, operation, reason), reason)


cdef inline object called(function, tuple args, dict kwargs):
    return PyObject_Call(function, args, <PyObject *>kwargs if kwargs else NULL)


cdef object recorded(Py_hash_t library, Tally tally, reason, function, tuple args, dict kwargs):
    global running_library, inner_seconds
    cdef Py_hash_t outer_library = running_library
    add_call(tally, reason)
    cdef bint is_timed = type(reason) is not _Small
    cdef double outer_seconds = inner_seconds, start = perf_counter() if is_timed else 0, seconds
    running_library, inner_seconds = library, 0
    try:
        return called(function, args, kwargs)
    finally:
        seconds = perf_counter() - start if is_timed else inner_seconds
        tally.seconds += seconds - inner_seconds
        running_library, inner_seconds = outer_library, outer_seconds + seconds


def run(library, operation, reason, function, /, *args, **kwargs):
    """Call `function`, and record the call as taken if `reason` is None, and otherwise as left for that reason.

    Calls of the same library within it are its steps, and are not recorded again. Those of another library are, and
    their time is not counted twice. Each distinct reason is a row of the report, so it must not quote a call's size.
    """
    if running_library == hash(library) or reason is _UNLISTED:
        return called(function, args, kwargs)
    return recorded(hash(library), tally_of(library, operation, reason), reason, function, args, kwargs)


def routed(library, operation, test, replacement, original):
    """A wrapper that runs `replacement`, or `original` if `test` gives a reason. All three get the call's arguments.

    While the switch is off the wrapper only calls `original`, since a program may have kept a reference to it.
    """
    cdef Py_hash_t own_library = hash(library)
    cdef Tally last_tally = None  # A loop's calls mostly have one outcome, and finding its tally would slow small ones.
    last_reason = _UNLISTED

    def route(*args, **kwargs):
        nonlocal last_reason, last_tally
        if not _settings.is_on:
            return called(original, args, kwargs)
        reason = called(test, args, kwargs)
        function = replacement if reason is None else original
        if running_library == own_library or reason is _UNLISTED:
            return called(function, args, kwargs)
        if reason is not last_reason:
            last_tally = tally_of(library, operation, reason)
            last_reason = reason
        return recorded(own_library, last_tally, reason, function, args, kwargs)

    return route
