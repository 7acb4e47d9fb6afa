"""Lets one test, written with NumPy arrays, run on any device."""

import numpy as np

import sparseops as so

MATRICES = (so.CSR, so.CSC, so.COO)


class Device:
    """`device.name_of_function(...)` moves arrays and matrices there, calls sparseops, and brings the result back."""

    def __init__(self, name):
        self.name = name

    def put(self, value):
        if isinstance(value, MATRICES):
            return value.to(self.name)
        return so.to_device(value, self.name) if isinstance(value, np.ndarray) and self.name != "cpu" else value

    def get(self, value):
        if self.name == "cpu":
            return value
        return value.to("cpu") if isinstance(value, MATRICES) else so.to_device(value, "cpu")

    def __getattr__(self, function):
        run = getattr(so, function)
        return lambda *args, **kwargs: self.get(
            run(*map(self.put, args), **{k: self.put(v) for k, v in kwargs.items()})
        )
