"""Lets the CPU tensors of any PyTorch build play CUDA ones on the stand-in driver.

Meanwhile device memory is host memory and work runs as soon as it is queued, so PyTorch's CPU kernels and our CUDA
kernels can read each other's results. PyTorch's own code sees CPU tensors. All other code sees each tensor where it
would be on a machine with one GPU, and is refused where it mixes the two places.

A storage's `place` is HOST or GPU. It has none if PyTorch made it unasked, as for zeros in a backward pass. Such a
tensor goes with any other, and says that it is on the GPU.
"""

import ctypes
import sys
from contextlib import contextmanager, suppress
from functools import cache, wraps

import pytest
import torch
from torch import Tensor
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode

HOST, GPU = torch.device("cpu"), torch.device("cuda:0")
FACTORIES = [each.__name__ for each in _device._device_constructors() if hasattr(torch, each.__name__)]
FACTORIES.append("_efficientzerotensor")
LIKE_FUNCTIONS = [f"{name}_like" for name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")]
LIKE_METHODS = [f"new_{name}" for name in ("empty", "empty_strided", "zeros", "ones", "full", "tensor")]
# On a GPU, these operators take some tensors from the host.
MIXING = {"copy_", "index", "index_put", "index_put_", "_index_put_impl_"}
MIXING |= {"_has_compatible_shallow_copy_type", "_has_same_storage_numel", "is_same_size"}
# On a GPU, these operators make the host wait.
WAITING = {"_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "nonzero", "masked_select", "_unique2"}

_real = torch._C.TensorBase
_real_mode_count, _real_as_tensor, _real_autocast = torch._C._len_torch_dispatch_stack, torch.as_tensor, torch.autocast
# The calls with which sparseops would have made the host wait for a GPU in PyTorch.
waits = []


@cache
def _is_wrapper(kind):
    """Whether a class is another library's wrapper of tensors, such as PyG's `EdgeIndex`."""
    return hasattr(kind, "__tensor_flatten__") and not kind.__module__.startswith("torch.")


def _storage(tensor):
    """The storage of a plain tensor in host memory, or of the one that it wraps. Otherwise None."""
    if _is_wrapper(type(tensor)):
        return _storage(getattr(tensor, tensor.__tensor_flatten__()[0][0]))
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return None
    with torch._C.DisableTorchFunction():
        if not _real.is_cpu.__get__(tensor) or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return None
        if tensor.layout != torch.strided:
            with torch._C._DisableTorchDispatch():
                tensor = tensor.detach()._values() if tensor.is_sparse else tensor.detach().values()
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def place_of(tensor):
    if type(tensor) is Tensor and tensor.layout is torch.strided and torch._C._has_storage(tensor):  # The usual kind.
        with suppress(RuntimeError):  # Unless a transform has wrapped it.
            return getattr(tensor.untyped_storage(), "place", None)
    return getattr(_storage(tensor), "place", None)


def _placed(tensor, place):
    if _is_wrapper(type(tensor)):
        for name in tensor.__tensor_flatten__()[0]:
            _placed(getattr(tensor, name), place)
    elif place is not None and (storage := _storage(tensor)) is not None:
        storage.place = place
    return tensor


def _module(frame):
    return frame.f_globals.get("__name__", "")


def _is_pytorchs(frame):
    """Whether a frame is PyTorch's own code.

    Layers count as a user's, since they make and move their parameters as a user would.
    """
    name = _module(frame)
    return name.startswith("torch.") and not name.startswith("torch.nn.modules.")


def _note_wait(name, tensor):
    frame = sys._getframe(1)
    while _module(frame) == __name__ or _is_pytorchs(frame):
        frame = frame.f_back
    if _module(frame).startswith("sparseops.") and place_of(tensor) != HOST:
        waits.append(f"{name} in {frame.f_code.co_qualname}")


def _tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors_in(value)


class _Placing(TorchDispatchMode):
    """Gives each result of PyTorch's operators the place of its operands. Only PyTorch can see this mode."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if any(map(_is_wrapper, types)):
            return NotImplemented  # The wrapper goes first, and then calls operators on what it wraps.
        if operator.namespace != "aten":
            return operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        operands = [(each, place_of(each)) for each in _tensors_in((args, *kwargs.values()))]
        places = {place for _, place in operands if place is not None}
        if len(places) == 2 and name not in MIXING and any(each.ndim for each, place in operands if place == HOST):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found cuda:0 and cpu")
        if name in WAITING:
            _note_wait(name, args[0])
        results = operator(*args, **kwargs)
        if name in MIXING:
            place = operands[0][1]
        elif GPU in places:
            place = GPU
        else:  # A scalar on the host may go with tensors on the GPU.
            is_scalar = all(each.ndim == 0 for each, place in operands if place == HOST)
            place = HOST if places and not (is_scalar and any(place is None for _, place in operands)) else None
        if place is not None:
            for each in _tensors_in((results,)):
                if place_of(each) is None:
                    _placed(each, place)
        return results


def _mode_count():
    count = _real_mode_count()
    if _is_pytorchs(sys._getframe(1)):
        return count
    return sum(not isinstance(torch._C._get_dispatch_stack_at(i), _Placing) for i in range(count))


def _attribute(name, on_gpu):
    get = getattr(_real, name).__get__

    def seen(tensor):
        value = get(tensor)
        with torch._C.DisableTorchFunction():
            is_real = _is_pytorchs(sys._getframe(1)) or not _real.is_cpu.__get__(tensor) or place_of(tensor) == HOST
        return value if is_real else on_gpu

    return property(seen)


def _asked_place(device, caller):
    """Where a call wants its result. None if that is neither place, or PyTorch only passes on a device that it saw."""
    kind = None if device is None else torch.device(device).type
    return GPU if kind == "cuda" else HOST if kind == "cpu" and not _is_pytorchs(caller) else None


def _moved(tensor, place):
    """A tensor in that place: itself, or a copy that autograd follows."""
    if place is None or (place_of(tensor) or GPU) == place:
        return _placed(tensor, place)
    if place == HOST:
        _note_wait("a copy to the host", tensor)
    moved = _Move.apply(tensor, place) if tensor.requires_grad else tensor.clone()
    return _placed(moved, place)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, place):
        ctx.source = place_of(tensor)
        return tensor.clone()

    @staticmethod
    def backward(ctx, grad):
        return _placed(grad.clone(), ctx.source), None


def _replacement(original, play):
    """A function that calls `play` with its caller's frame. `torch.compile` traces the original in its place."""
    play = torch.compiler.disable(play)

    @wraps(original)
    def function(*args, **kwargs):
        if torch.compiler.is_dynamo_compiling():
            return original(*args, **kwargs)
        return play(sys._getframe(1), *args, **kwargs)

    torch._dynamo.eval_frame.skip_code(function.__code__)
    return function


def _default_device():
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, _device.DeviceContext)), None)


def _factory(original, default):
    def make(caller, *args, device=None, **kwargs):
        source = args[0] if args else None
        is_converted = original.__name__ in ("tensor", "as_tensor", "asarray") and isinstance(source, Tensor)
        if device is None and default is not None:
            device = _default_device() or (None if is_converted or "sparse" in original.__name__ else default)
        place = _asked_place(device, caller)
        if hasattr(source, "__cuda_array_interface__") and not isinstance(source, Tensor):
            return _borrowed(source)
        made = original(*args, device=HOST if place else device, **kwargs)
        if is_converted:
            return _moved(made, place)
        if place == GPU and "empty" in original.__name__ and (storage := _storage(made)) is not None:
            ctypes.memset(storage.data_ptr(), 0xFF, storage.nbytes())  # As the driver's fresh memory is.
        return _placed(made, place)

    return _replacement(original, make)


def _borrowed(array):
    """The bytes of an array that has the CUDA array interface, which the tensor keeps alive."""
    described = array.__cuda_array_interface__
    assert described["typestr"] == "|u1"
    memory = (ctypes.c_uint8 * described["shape"][0]).from_address(described["data"][0])
    memory.owner = array
    return _placed(torch.frombuffer(memory, dtype=torch.uint8), GPU)


def _to(caller, tensor, *args, **kwargs):
    first, place = args[0] if args else None, None
    if isinstance(first, Tensor):
        place = place_of(first)
    elif isinstance(first, (str, torch.device)) and (place := _asked_place(first, caller)):
        args = HOST, *args[1:]
    elif place := _asked_place(kwargs.get("device"), caller):
        kwargs["device"] = HOST
    return _moved(_real.to(tensor, *args, **kwargs), place)


def _wrapper(*args, **kwargs):
    return _real._make_wrapper_subclass(*args, **kwargs | ({"device": HOST} if kwargs.get("device") == GPU else {}))


def _numpy(tensor, *, force=False):
    if place_of(tensor) == GPU and not force:
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy it first.")
    return _real.numpy(tensor, force=force)


def _tolist(caller, tensor):
    _note_wait("tolist", tensor)
    return _real.tolist(tensor)


class _Autocast(_real_autocast):
    """PyTorch's operators follow the CPU's setting, and ours ask for that of CUDA."""

    def __init__(self, device_type, *args, **kwargs):
        self._is_cuda = device_type == "cuda"
        super().__init__("cpu" if self._is_cuda else device_type, *args, **kwargs)

    def __enter__(self):
        self._before = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
        if self._is_cuda:
            torch.set_autocast_enabled("cuda", self._enabled), torch.set_autocast_dtype("cuda", self.fast_dtype)
        return super().__enter__()

    def __exit__(self, *error):
        torch.set_autocast_enabled("cuda", self._before[0]), torch.set_autocast_dtype("cuda", self._before[1])
        return super().__exit__(*error)


def _patches():
    """Triples of an owner, a name and what replaces it."""
    from_numpy = torch.from_numpy
    yield from ((torch, name, _factory(getattr(torch, name), HOST)) for name in FACTORIES)
    yield from ((torch, name, _factory(getattr(torch, name), None)) for name in LIKE_FUNCTIONS)
    yield from ((Tensor, name, _factory(getattr(_real, name), None)) for name in LIKE_METHODS)
    yield torch, "from_numpy", _replacement(from_numpy, lambda caller, array: _placed(from_numpy(array), HOST))
    yield from ((Tensor, name, _attribute(name, value)) for name, value in _ON_GPU.items())
    yield Tensor, "to", _replacement(_real.to, _to)
    yield Tensor, "cpu", _replacement(_real.cpu, lambda caller, tensor: _to(caller, tensor, HOST))
    yield Tensor, "cuda", _replacement(_real.cuda, lambda caller, tensor: _to(caller, tensor, GPU))
    yield Tensor, "tolist", _replacement(_real.tolist, _tolist)
    yield Tensor, "numpy", _numpy
    yield Tensor, "_make_wrapper_subclass", staticmethod(_wrapper)
    yield torch, "autocast", _Autocast
    yield torch._C, "_len_torch_dispatch_stack", _mode_count
    yield torch._C, "_cuda_getCurrentRawStream", lambda ordinal: 0


_ON_GPU = {"device": GPU, "is_cuda": True, "is_cpu": False}
_PATCHES = list(_patches())


def _introduce_to_compilers():
    """Both compilers list PyTorch's functions when they first need them, and must find the real ones."""
    torch._dynamo.trace_rules.get_torch_obj_rule_map()
    for owner, name, replacement in _PATCHES:
        if owner is torch and (operator := torch.jit._builtins._find_builtin(getattr(torch, name))):
            torch.jit._builtins._register_builtin(replacement, operator)


_introduce_to_compilers()


@contextmanager
def playing_cuda():
    """Within this, `device="cuda"` works, and sparseops runs its CUDA kernels on such tensors."""
    from sparseops._integrations.torch import index_cache

    share_memory = ctypes.CDLL("libcuda.so.1").cuda_host_share_memory
    share_memory(True)
    waits.clear()
    try:
        with pytest.MonkeyPatch.context() as patch, _Placing():
            for owner, name, value in _PATCHES:
                patch.setattr(owner, name, value, raising=False)
            yield
    finally:
        index_cache.clear()
        share_memory(False)
