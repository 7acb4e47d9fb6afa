"""The pattern that a module holds privately, and the digest that ties the module's values to it.

Index buffers could not be trusted: weight averaging computes with them, and a collective overwrites them without a
trace. Comparing them would double the cost of a product with one vector. So a module's only buffer beside its values
is a digest of its pattern. Whatever copies or mixes modules' tensors does the same to the digest, which then shows if
the values came from another pattern.
"""

import operator
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from sparseops._adapters.tensor_memory import view_tensor
from sparseops._adapters.torch import TORCH
from sparseops._adapters.torch_private import assert_on_device, is_transforming, outside_tracers
from sparseops._backends.layout import copy_of, to_host
from sparseops._core.tracking import opaque
from sparseops._integrations.torch.patterns import UNCAPTURED
from sparseops._integrations.torch.transforms import map_items
from sparseops._sparse.pattern import FORMATS, Pattern

# Each bit is a uint8 of 0 or 1, which an average of equal digests leaves as it is. Bools cannot be subtracted.
DIGEST_BITS = 128
# The keys of a pattern in a checkpoint, which must never change. They tell the formats apart.
INDEX_NAMES = {
    "csr": ("crow_indices", "col_indices"),
    "csc": ("ccol_indices", "row_indices"),
    "coo": ("row_indices", "col_indices"),
}

_ANOTHER_PATTERN = (
    "the module's values belong to another pattern than its own, as its pattern_digest shows. They were copied, "
    "broadcast or averaged from a module with other entries, or never set. Give it a pattern together with its values, "
    "through load_state_dict()."
)
# For a digest on a GPU: its version, the bytes that it was found to equal then, and a copy of those on that GPU.
_compared = WeakIdKeyDictionary()


class HeldPattern:
    """A checked pattern that no caller can reach, with its digest as `digest_bytes` and as the tensor `digest`."""

    def __init__(self, pattern: Pattern, digest_bytes: bytes | None = None) -> None:
        self.pattern, self.digest_bytes = pattern, digest_bytes or _digest_of(pattern)
        self.digest = self.new_digest("cpu")
        self._shown: dict[str, Tensor] | None = None

    @outside_tracers()
    def new_digest(self, device: Any) -> Tensor:
        with torch.inference_mode(False):
            return torch.tensor(list(self.digest_bytes), dtype=torch.uint8, device=device)

    # The snapshots that a module's attributes give, made once. `Mirrored` explains why the getter is a built-in.
    shown = property(operator.call)

    def __call__(self) -> dict[str, Tensor]:
        if self._shown is None:
            self._shown = snapshots(self.pattern)
        return self._shown

    def require_unedited(self) -> None:
        """Raise, once, if a caller has edited one of the snapshots in `shown`: the edit would have no effect."""
        for name, snapshot in self._shown.items() if self._shown else ():
            if snapshot._version:
                self._shown = None
                raise ValueError(
                    f"{name} was edited in place, but it is a copy, so the module is unchanged. To change its "
                    "pattern, edit the module's state_dict() and pass that to load_state_dict()."
                )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


@opaque
@outside_tracers()
def snapshots(pattern: Pattern) -> dict[str, Tensor]:
    """New copies of a pattern's indices and sizes, by their keys in a checkpoint."""
    with torch.inference_mode(False):
        first, second = (TORCH.wrap(copy_of(each, pattern.entries.index_dtype)) for each in pattern.arrays)
        sizes = torch.tensor(pattern.shape, device=pattern.device)
    first_name, second_name = INDEX_NAMES[FORMATS[pattern.compressed_axis]]
    return {first_name: first, second_name: second, "sizes": sizes}


def _digest_of(pattern: Pattern) -> bytes:
    """A stored format: the first bits of the SHA-256 of the sizes and both index arrays, as little-endian int64."""
    hashed = sha256()
    for numbers in (pattern.shape, *map(to_host, pattern.arrays)):
        hashed.update(np.ascontiguousarray(numbers, "<i8").data)
    return np.unpackbits(np.frombuffer(hashed.digest(), np.uint8))[:DIGEST_BITS].tobytes()


def require_digest(digest: Tensor, expected: bytes) -> None:
    """Raise unless a module's `digest` buffer equals `expected`. A GPU is waited for only after a counted write."""
    if is_transforming():  # PyTorch 2.6 exports a view of a tensor, which a transform would wrap.
        with outside_tracers():
            is_equal = _equals(digest, expected)
    else:
        is_equal = _equals(digest, expected)
    if not is_equal:
        raise ValueError(_ANOTHER_PATTERN)


def _equals(digest: Tensor, expected: bytes) -> bool:
    if digest.is_cpu:
        return view_tensor(digest, "pattern_digest").tobytes() == expected
    return digest.is_meta or _equals_on_device(digest, expected)


def _equals_on_device(digest: Tensor, expected: bytes) -> bool:
    """Compare a digest on a GPU: on the host if its version is new, and otherwise by an assertion on the device.

    The assertion is for a collective or a write through `.data`, which leave the version as it was.
    """
    record = 0 if digest.is_inference() else digest._version, expected, digest.device
    earlier, copy = _compared.get(digest, (None, None))
    if earlier == record:
        assert_on_device(digest.eq(copy).all(), _ANOTHER_PATTERN)
    elif bytes(digest.tolist()) == expected:
        _compared[digest] = record, digest.clone()
    else:
        return False
    return True


def has_digest(digest: Tensor, expected: bytes) -> bool:
    """Whether a module's `digest` buffer equals `expected`. The next `require_digest` also compares it on the host."""
    _compared.pop(digest, None)
    return digest.is_meta or digest.tolist() == list(expected)


def _true_if_equal(digest: Tensor, expected: Tensor) -> Tensor:
    require_digest(digest, view_tensor(expected, "the expected digest").tobytes())
    return digest.new_ones((), dtype=torch.bool)


def _true_for_each(info: Any, axes: Sequence[Any], *arguments: Tensor) -> Any:
    return map_items(torch.ops.sparseops.require_digest.default, info.batch_size, axes, arguments)


# `require_digest` in a traced program. It returns True, by which the caller multiplies, or the call would be dropped.
_NAME = "sparseops::require_digest"
torch.library.define(_NAME, "(Tensor digest, Tensor expected) -> Tensor", **UNCAPTURED)
torch.library.impl(_NAME, "default", _true_if_equal)
torch.library.register_fake(_NAME, lambda digest, expected: digest.new_empty((), dtype=torch.bool))
torch.library.register_vmap(_NAME, _true_for_each)
