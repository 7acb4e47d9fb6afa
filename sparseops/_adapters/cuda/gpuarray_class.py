"""The class of the GPUArrays that we make: PyCUDA's, with copies and views that need no context of the caller's.

PyCUDA copies on the default stream of whichever context is current. In any but the array's own, a copy would not wait
for our kernels, and with none it would fail.
"""

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any

from sparseops._cuda.array import Memory
from sparseops._cuda.runtime import Gpu
from sparseops._cuda.streams import LEGACY_DEFAULT

# Arithmetic stays as it is: a subclass's reflected operators would take precedence, and PyCUDA's are for scalars.
_IN_CONTEXT = ("get", "set", "__getitem__", "__setitem__", "reshape", "view", "squeeze", "transpose")


def known_gpu(array: Any) -> Gpu | None:
    """The device of a GPUArray or of its base, if its memory came through us."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array.gpu if type(array) is Memory else None


def _in_own_context(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method of GPUArray so that it runs in the array's context, and its views keep our class."""

    @wraps(method)
    def call(array: Any, *args: Any, **kwargs: Any) -> Any:
        if (gpu := array._gpu) is None:
            return method(array, *args, **kwargs)
        with gpu.known_to_pycuda():
            result = method(array, *args, **kwargs)
        if type(result) in type(array).__bases__:
            result._gpu, result.__class__ = gpu, type(array)
        return result

    return call


@cache
def gpuarray_class(duplicate: Callable[[Any], Any]) -> Any:
    """Our subclass of PyCUDA's GPUArray, whose `copy` calls `duplicate`."""
    plain = import_module("pycuda.gpuarray").GPUArray

    class GPUArray(plain):  # type: ignore[misc, valid-type]
        """A `pycuda.gpuarray.GPUArray` that is read and written in its own context."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self._gpu = known_gpu(kwargs.get("base"))
            if self._gpu is None:  # As for the results of PyCUDA's own arithmetic.
                super().__init__(*args, **kwargs)
            else:
                with self._gpu:
                    super().__init__(*args, **kwargs)

        @property
        def __cuda_array_interface__(self) -> dict[str, Any]:
            return super().__cuda_array_interface__ | {"stream": LEGACY_DEFAULT}

        def copy(self) -> Any:
            return super().copy() if self._gpu is None else duplicate(self)

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            return self.copy()

    for name in _IN_CONTEXT:
        setattr(GPUArray, name, _in_own_context(getattr(plain, name)))
    return GPUArray
