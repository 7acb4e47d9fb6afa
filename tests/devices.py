"""Lets one test, written with NumPy arrays, run on any device."""

import ctypes
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

import sparseops as so
from sparseops._ops.call import call

MATRICES = (so.CSR, so.CSC, so.COO, so.Batch)
ALIGNMENT = 16


class Device:
    """`device.name_of_function(...)` moves arrays and matrices there, calls sparseops, and brings the result back.

    On a GPU the arrays keep their strides, byte order, alignment and overlap, and `out` is written back.
    """

    def __init__(self, name):
        self.name = name

    def put(self, value):
        return self._put_together([value])[0]

    def get(self, value):
        if self.name == "cpu":
            return value
        if isinstance(value, tuple):
            return tuple(map(self.get, value))
        return value.to("cpu") if isinstance(value, MATRICES) else so.to_device(value, "cpu")

    def put_pattern(self, pattern):
        """A pattern on this device, whose kernels there take indices of the same width."""
        if self.name == "cpu":
            return pattern
        moved = pattern.moved("cuda:0")
        moved.entries.index_dtype = pattern.entries.index_dtype
        return moved

    def call(self, operation, patterns, operands, options=()):
        """Call an operation's record."""
        return self.get(call(operation, list(map(self.put_pattern, patterns)), self._put_together(operands), options))

    def pick(self, on_cpu, on_cuda):
        """The size for a test on this device.

        The stand-in for a GPU is a thousand times slower than the CPU's kernels.
        """
        return on_cpu if self.name == "cpu" else on_cuda

    def __getattr__(self, function):
        run = getattr(so, function)

        def on_device(*args, **kwargs):
            moved = self._put_together([*args, *kwargs.values()])
            options, out = dict(zip(kwargs, moved[len(args) :], strict=True)), kwargs.get("out")
            if (target := options.get("out")) is not out and not out.flags.writeable:  # A GPUArray has no such flag.
                described = target.__cuda_array_interface__ | {"data": (target.ptr, True)}
                options["out"] = SimpleNamespace(__cuda_array_interface__=described)
            if target is out or not out.flags.writeable:
                return self.get(run(*moved[: len(args)], **options))
            try:
                result = run(*moved[: len(args)], **options)
            finally:
                out[...] = self.get(target)
            return out if result is target else result

        return on_device

    def _put_together(self, values):
        moved = [value.to(self.name) if isinstance(value, MATRICES) else value for value in values]
        if self.name == "cpu":
            return moved
        arrays = {i: value for i, value in enumerate(values) if isinstance(value, np.ndarray)}
        spans = []  # [start, end, the positions of the arrays within]
        for (start, end), i in sorted((byte_bounds(array), i) for i, array in arrays.items()):
            if start == end or arrays[i].dtype.hasobject or type(arrays[i]) is not np.ndarray:
                moved[i] = so.to_device(arrays[i], self.name)
            elif spans and start < spans[-1][1]:
                spans[-1][1:] = max(spans[-1][1], end), [*spans[-1][2], i]
            else:
                spans.append([start, end, [i]])
        for start, end, members in spans:
            padded = bytes(start % ALIGNMENT) + ctypes.string_at(start, end - start)
            memory = so.to_device(np.frombuffer(padded, np.uint8), self.name)
            for i in members:
                array = arrays[i]
                pointer = memory.ptr + array.ctypes.data - start + start % ALIGNMENT
                moved[i] = type(memory)(array.shape, array.dtype, base=memory, gpudata=pointer, strides=array.strides)
        return moved
