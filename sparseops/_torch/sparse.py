"""A sparse tensor made from trainable values. The gradient of PyTorch's own constructor goes through a dense matrix."""

from typing import Any

import torch
from torch import Tensor

from sparseops import _foreign
from sparseops._matrix import Matrix
from sparseops._torch.arguments import tensor_on


class SparseResult(torch.autograd.Function):  # type: ignore[misc]
    """`values` at the entries of the sparse tensor `mask`, which `matrix` was made from."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, mask: Tensor, matrix: Matrix) -> Tensor:
        ctx.matrix = matrix
        return _foreign.tensor_like(mask, _foreign.parts_of(mask, "mask"), values.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        rows, columns = (tensor_on(ctx.matrix._ids(axis)).long() for axis in (0, 1))
        if grad.layout == torch.strided:
            return grad[rows, columns], None, None
        _foreign.refuse_second_order(grad)
        # A sparse gradient may have other entries than the mask, or the same in another order.
        grad, width = grad.to_sparse_coo(), grad.shape[1]
        grad = torch.sparse_coo_tensor(grad._indices(), grad._values(), grad.shape, check_invariants=False).coalesce()
        present, wanted = grad.indices()[0] * width + grad.indices()[1], rows * width + columns
        places = torch.searchsorted(present, wanted)
        found = torch.cat((present, present.new_full((1,), -1)))[places] == wanted
        return torch.cat((grad.values(), grad.values().new_zeros(1)))[places].where(found, 0), None, None
