"""The products of `paddle.sparse`, with their gradients, for Paddle's tensors on the CPU."""

from sparseops._integrations.paddle.products import addmm, masked_matmul, matmul, mv

__all__ = ["addmm", "masked_matmul", "matmul", "mv"]
