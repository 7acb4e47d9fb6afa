"""Loading PyCUDA and the driver, and the few driver calls that PyCUDA does not offer."""

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_uint64, c_void_p
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

# The CUDA release that the kernels are built with, as the driver numbers it.
NEEDED_VERSION = 13000

_POINTER_CONTEXT, _POINTER_DEVICE_ORDINAL = 1, 9
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuCtxGetCurrent": (POINTER(c_void_p),),
    "cuCtxGetDevice": (POINTER(c_int),),
    "cuCtxPopCurrent_v2": (POINTER(c_void_p),),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxSetCurrent": (c_void_p,),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuEventCreate": (POINTER(c_void_p), c_uint),
    "cuEventDestroy_v2": (c_void_p,),
    "cuEventQuery": (c_void_p,),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuPointerGetAttribute": (c_void_p, c_int, c_uint64),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
}

_owner: int | None = None  # The process that initialised CUDA.


@cache
def library() -> ctypes.CDLL:
    """The driver's library."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise RuntimeError(
            f"CUDA needs the NVIDIA driver, which was not found ({error}). Install driver 580 or newer; "
            "start a container with --gpus all."
        ) from None
    for name, arguments in _SIGNATURES.items():
        getattr(driver, name).argtypes = arguments
    return driver


@cache
def pycuda() -> Any:
    """`pycuda.driver`, initialised. Each way in which that can fail has its own RuntimeError."""
    global _owner
    if find_spec("pycuda") is None:
        raise RuntimeError("CUDA needs PyCUDA, which is not installed. Install it with: pip install pycuda")
    version = c_int()
    call("cuDriverGetVersion", byref(version))
    if version.value < NEEDED_VERSION:
        raise RuntimeError(
            f"the NVIDIA driver is too old: it supports CUDA {version.value // 1000}.{version.value % 1000 // 10}, "
            f"and the kernels need CUDA {NEEDED_VERSION // 1000}. Upgrade to driver 580 or newer."
        )
    try:
        cuda = import_module("pycuda.driver")
    except ImportError as error:
        raise RuntimeError(f"PyCUDA cannot be imported ({error}). Rebuild it for this machine's CUDA.") from error
    try:
        cuda.init()
    except cuda.Error as error:
        raise RuntimeError(
            f"no CUDA device can be used ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        ) from None
    _owner = os.getpid()
    return cuda


def require_own_process() -> None:
    """Raise if CUDA was initialised before this process was forked: the driver does not survive a fork."""
    if _owner is not None and _owner != os.getpid():
        raise RuntimeError("CUDA was in use before this process was forked. Start workers with the 'spawn' method.")


def call(name: str, *arguments: object) -> None:
    """Call the driver, and raise its error."""
    if status := getattr(library(), name)(*arguments):
        raise failure(name, status)


def failure(name: str, status: int) -> RuntimeError:
    text = c_char_p()
    library().cuGetErrorString(status, byref(text))
    return RuntimeError(f"CUDA failed in {name}: {text.value.decode() if text.value else status}")


def current_ordinal() -> int:
    """The device of this thread's current context, whichever library set it, or else 0."""
    ordinal = c_int()
    return 0 if library().cuCtxGetDevice(byref(ordinal)) else ordinal.value


def current_context() -> int | None:
    """This thread's context, whichever library set it."""
    current = c_void_p()
    library().cuCtxGetCurrent(byref(current))
    return current.value


def locate(pointer: int) -> tuple[int | None, int | None]:
    """The device number and the context of an address.

    The first is None if it is not CUDA memory, the second if it has no context.
    """
    ordinal, context = c_int(), c_void_p()
    if library().cuPointerGetAttribute(byref(ordinal), _POINTER_DEVICE_ORDINAL, pointer):
        return None, None
    library().cuPointerGetAttribute(byref(context), _POINTER_CONTEXT, pointer)
    return ordinal.value, context.value
