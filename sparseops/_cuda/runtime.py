"""A device: its primary context, its modules and its pool."""

import ctypes
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from sparseops._cuda.driver import call, library, pycuda, require_own_process
from sparseops._cuda.pool import Pool
from sparseops._cuda.streams import Events, InFlight

CUBINS = Path(__file__).with_name("cubins")
# Threads in a block, as in src_cuda/common/threads.cuh.
BLOCK = 256
# Caps a grid, whose threads then loop. More blocks even out uneven ones; fewer cost less to schedule.
BLOCKS_PER_MULTIPROCESSOR = 64

_POPPED = ctypes.pointer(ctypes.c_void_p())  # Written by the driver, and never read.

_gpus: dict[int, "Gpu"] = {}
_creation = threading.Lock()


class Gpu:
    """One device. `with gpu:` makes its primary context current in the calling thread, and translates errors."""

    def __init__(self, ordinal: int) -> None:
        self.cuda = pycuda()
        self.ordinal, self.name = ordinal, f"cuda:{ordinal}"
        device = self.cuda.Device(ordinal)
        self._image = image_for(device, self.name)
        multiprocessors = device.get_attribute(self.cuda.device_attribute.MULTIPROCESSOR_COUNT)
        self._most_blocks: int = multiprocessors * BLOCKS_PER_MULTIPROCESSOR
        self.context = device.retain_primary_context()
        self.handle: int = self.context.handle
        self.process = os.getpid()
        self.pool, self.events, self.in_flight = Pool(self.name, self.known_to_pycuda), Events(), InFlight()
        self._modules: dict[str, Any] = {}
        self._kernels: dict[str, Any] = {}
        self._loading = threading.Lock()
        # Never destroyed. PyCUDA's clean-up is tied to the creating thread, and must not run in a forked child.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def __enter__(self) -> Self:
        require_own_process()
        call("cuCtxPushCurrent_v2", self.handle)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self.in_flight.release_finished()
        finally:
            library().cuCtxPopCurrent_v2(_POPPED)
        if isinstance(error, self.cuda.Error):
            raise self.translated(error, self.name) from error

    @contextmanager
    def known_to_pycuda(self) -> Iterator[None]:
        """Put the context on PyCUDA's own stack too, as the objects that it creates and frees require.

        PyCUDA's pop makes current whatever it pushed last, even if another library has changed the device since.
        The driver's pop around it undoes that.
        """
        with self:
            self.context.push()
            try:
                yield
            finally:
                self.context.pop()

    @staticmethod
    def translated(error: BaseException, name: str) -> Exception:
        """One of PyCUDA's errors as the built-in exception that callers are promised."""
        if isinstance(error, pycuda().MemoryError):
            return MemoryError(f"{name} is out of memory ({error}). Drop arrays, or empty other libraries' caches.")
        return RuntimeError(f"CUDA failed on {name}: {error}")

    def launcher(self, module: str, name: str, threads: int) -> tuple[Any, tuple[Any, ...]]:
        """A kernel's launch function, and a grid and block for `threads`, capped at what the device can use."""
        run = self._kernels.get(name) or self._load(module, name)
        return run, ((min(-(-threads // BLOCK), self._most_blocks),), (BLOCK,))

    def _load(self, module: str, name: str) -> Any:
        with self._loading, self.known_to_pycuda():
            if module not in self._modules:
                image = (CUBINS / f"{module}.{self._image}").read_bytes()
                self._modules[module] = self.cuda.module_from_buffer(image + b"\0")  # PTX is a C string.
            # The public calls end in this one, after packing the arguments again and a deprecated driver call.
            self._kernels[name] = self._modules[module].get_function(name)._launch_kernel
            return self._kernels[name]


def gpu_at(ordinal: int) -> Gpu:
    """The device with that number, set up on first use."""
    if ordinal not in _gpus:
        require_own_process()
        cuda = pycuda()
        if not 0 <= ordinal < (count := cuda.Device.count()):
            raise ValueError(f"there is no device cuda:{ordinal}: the last one is cuda:{count - 1}")
        with _creation:
            try:
                _gpus[ordinal] = _gpus.get(ordinal) or Gpu(ordinal)
            except cuda.Error as error:
                raise Gpu.translated(error, f"cuda:{ordinal}") from error
    return _gpus[ordinal]


def _built(pattern: str) -> list[int]:
    """The architectures, in rising order, of the built files whose names match `pattern`."""
    return sorted({int(found[1]) for path in CUBINS.glob("*") if (found := re.search(pattern, path.name))})


def image_for(device: Any, name: str) -> str:
    """The ending of the files that a device can run: CUBINs of its own generation, or else earlier PTX."""
    major, minor = device.compute_capability()
    own, cubins = 10 * major + minor, _built(r"\.sm_(\d+)\.cubin$")
    if usable := [built for built in cubins if 10 * major <= built <= own]:
        return f"sm_{usable[-1]}.cubin"
    if usable := [built for built in _built(r"\.compute_(\d+)\.ptx$") if built <= own]:
        return f"compute_{usable[-1]}.ptx"
    if not cubins:
        raise RuntimeError(
            "this build of sparseops has no CUBINs. Install the Linux x86-64 wheel, or rebuild with nvcc 13 on PATH."
        )
    remedy = f"Rebuild with SPARSEOPS_CUDA_ARCHS={own}." if own >= 75 else "CUDA 13 needs sm_75 or later: use the CPU."
    raise RuntimeError(
        f"there is no CUBIN for {name} ({device.name()}, sm_{own}); this build has "
        f"{', '.join(f'sm_{built}' for built in cubins)}. {remedy}"
    )


def describe() -> dict[str, Any]:
    """The `cuda` entry of `info()`. It creates no context."""
    devices, reason = {}, None
    try:
        require_own_process()
        cuda = pycuda()
        for ordinal in range(cuda.Device.count()):
            try:
                image_for(cuda.Device(ordinal), f"cuda:{ordinal}")
                devices[f"cuda:{ordinal}"] = cuda.Device(ordinal).name()
            except RuntimeError as error:
                reason = reason or str(error)
    except RuntimeError as error:
        reason = str(error)
    architectures = [f"sm_{built}" for built in _built(r"\.sm_(\d+)\.cubin$")]
    return {"available": bool(devices), "reason": reason, "devices": devices, "architectures": architectures}
