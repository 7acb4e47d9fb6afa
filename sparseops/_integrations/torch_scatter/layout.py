"""How an index lines up with the tensor whose elements it groups."""

import torch
from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """View `src` with the shape of `other`. A 1-D `src` lies along `dim`, and any other along the leading axes."""
    return aligned(src, other, dim + other.dim() if dim < 0 else dim).expand(other.shape)


def aligned(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """The index with as many axes as `src`, and not yet expanded."""
    shape = [1] * (dim if index.dim() == 1 else 0) + list(index.shape)
    return index.reshape(shape + [1] * (src.dim() - len(shape)))


def expanded(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """The index as PyTorch's scatter operations take it: an int64 for each element of `src`."""
    return broadcast(as_int64(index), src, dim)


def as_int64(index: Tensor) -> Tensor:
    if index.dtype != torch.int64 and index.dtype != torch.int32:
        raise RuntimeError("an index or indptr must have dtype int64 or int32")
    return index.long()


def axis_of(src: Tensor, dim: int) -> int:
    """`dim`, counted from the front."""
    rank = src.dim()
    if dim < -rank or dim >= rank:
        raise IndexError(f"dim is {dim}, but src has {rank} axes")
    return dim + rank if dim < 0 else dim


def last_axis(index: Tensor, src: Tensor) -> int:
    """The axis of `src` along which the segment and gather functions work: the last of their index or indptr."""
    if index.dim() == 0 or index.dim() > src.dim():
        raise RuntimeError(f"the index or indptr must have 1 to {src.dim()} axes, as src has, but it has {index.dim()}")
    return index.dim() - 1


def resized(tensor: Tensor, dim: int, size: int) -> list[int]:
    """The tensor's shape, with another size along one axis."""
    shape = list(tensor.shape)
    shape[dim] = size
    return shape


def group_count(index: Tensor, size: int | None) -> int:
    if size is not None:
        return size
    return 0 if index.numel() == 0 else int(index.max()) + 1


def fits(out: Tensor, src: Tensor, dim: int) -> bool:
    """Whether `out` is like `src` in all but its size along `dim`."""
    if out.dtype != src.dtype or out.device != src.device or out.dim() != src.dim():
        return False
    return resized(out, dim, 0) == resized(src, dim, 0)


def size_of_out(out: Tensor, src: Tensor, dim: int) -> int:
    if not fits(out, src, dim):
        raise RuntimeError(
            f"out must have the dtype, device and shape of src, {src.shape}, except along axis {dim}. "
            f"Its shape is {out.shape}."
        )
    return out.size(dim)
