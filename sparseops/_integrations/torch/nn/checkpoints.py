"""Reading a matrix's part of a checkpoint, which may have been edited, averaged or cut down, and storing its values."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sparseops._adapters.registry import Parts
from sparseops._api.matrix import asparse
from sparseops._integrations.torch.nn.held_pattern import DIGEST_BITS, INDEX_NAMES, HeldPattern, snapshots
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.pattern import FORMATS

DIGEST = "pattern_digest"
_INDEX_KEYS = {name for names in INDEX_NAMES.values() for name in names}
# By how much an average of equal whole numbers may miss them.
_ROUNDING = 0.25


def stored_pattern(state: Mapping[str, Any], prefix: str, own: HeldPattern, *, needs_values: bool) -> HeldPattern:
    """The pattern that a module has after loading the keys under `prefix`, which is `own` if it stays the same."""
    found = {name: state[prefix + name] for name in (*_INDEX_KEYS, "sizes", "values", DIGEST) if prefix + name in state}
    try:
        return _checked(found, own, needs_values)
    except (TypeError, ValueError) as error:
        place = f"{prefix[:-1]!r} in the checkpoint" if prefix else "the checkpoint"
        format = FORMATS[own.pattern.compressed_axis].upper()
        raise ValueError(f"{place} is not a valid {format} matrix here: {error}") from None


def _checked(found: dict[str, Any], own: HeldPattern, needs_values: bool) -> HeldPattern:
    for name, tensor in found.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, but it is a {type(tensor).__name__}")
    held, shape, format = own, own.pattern.shape, FORMATS[own.pattern.compressed_axis]
    digest = _digest_in(found[DIGEST]) if DIGEST in found else None
    if "sizes" in found and _as_integers(found["sizes"]).tolist() != list(shape):
        raise ValueError(f"its sizes are {found['sizes'].tolist()}, but the module's shape is {shape}")
    # A user may edit integer indices and leave the digest as it was. With no indices, or averaged ones, it must agree.
    must_agree = digest is not None
    if found.keys() & _INDEX_KEYS:  # Also the indices of another format.
        if missing := [name for name in INDEX_NAMES[format] + ("values",) * needs_values if name not in found]:
            raise ValueError(f"it has a pattern, but no {missing[0]}")
        indices = [found[name] for name in INDEX_NAMES[format]]
        must_agree &= any(each.is_floating_point() for each in indices)
        first, second = map(_as_integers, indices) if must_agree else indices
        held = HeldPattern(checked_pattern(Parts(format, first, second, None, shape)))
    if must_agree and digest != held.digest_bytes:
        raise ValueError(f"its {DIGEST} shows that its values belong to another pattern, or to a mixture of some")
    if "values" in found and found["values"].shape != (held.pattern.nnz,):
        raise ValueError(f"it has {held.pattern.nnz} entries, but its values have shape {tuple(found['values'].shape)}")
    return own if held.digest_bytes == own.digest_bytes else held


def _as_integers(numbers: Tensor) -> Tensor:
    """Integers that an average of checkpoints has made floats, as integers again. Any other tensor as it is."""
    is_whole = numbers.is_floating_point() and bool(((numbers - numbers.round()).abs() < _ROUNDING).all())
    return numbers.round().long() if is_whole else numbers


def _digest_in(stored: Tensor) -> bytes:
    bits = _as_integers(stored)
    if bits.shape != (DIGEST_BITS,) or not bits.equal((stored != 0).to(bits.dtype)):
        raise ValueError(f"its {DIGEST} must be {DIGEST_BITS} zeros and ones. Were different patterns averaged?")
    if not bits.any():
        raise ValueError("it was saved from a module whose values belonged to another pattern than its own")
    return bytes(bits.byte().tolist())


def stored_nonzeros(dense: Tensor, format: str) -> dict[str, Tensor]:
    """The keys and tensors of a checkpoint that holds a dense matrix's non-zeros."""
    matrix = asparse(dense.detach().T).T if format == "csc" else asparse(dense.detach())
    matrix = matrix.tocoo() if format == "coo" else matrix
    return snapshots(matrix._pattern) | {"values": matrix.data.clone()}


def replace_contents(tensor: Tensor, contents: Tensor) -> None:
    """Give a tensor a copy of `contents` in new memory of its own kind, so that earlier views keep what they show.

    The tensor stays the same object, since an optimizer may hold it. Its gradient is dropped.
    """
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        memory = tensor.new_empty(contents.shape).copy_(contents)
        if tensor.is_cpu and tensor.is_shared():
            memory.share_memory_()
        tensor.grad = None
        if tensor.shape != memory.shape:
            # While an earlier loss lives, autograd expects gradients of the old shape, until it sees the dtype change.
            tensor.data = tensor.new_empty(0, dtype=torch.float64 if tensor.dtype == torch.float32 else torch.float32)
        tensor.data = memory
