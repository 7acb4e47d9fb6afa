"""The products of `paddle.sparse`, on the CPU. Only `sparseops.paddle` imports this."""
