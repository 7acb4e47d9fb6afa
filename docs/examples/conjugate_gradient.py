"""Solve a 27-point stencil on a cube with SciPy's conjugate gradients."""

import argparse

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import cg
from threadpoolctl import threadpool_limits

import sparseops as so


def stencil(side: int) -> scipy.sparse.sparray:
    """26 on the diagonal, and -1 for each neighbour."""
    line = scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    cube = scipy.sparse.kron(scipy.sparse.kron(line, line, "coo"), line, "coo")
    return (27 * scipy.sparse.eye_array(side**3) - cube).tocsr()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=40, help="points along each edge of the cube")
    a = so.asparse(stencil(parser.parse_args().side))
    b = a @ np.ones(a.shape[0])
    with threadpool_limits(1, user_api="blas"):  # BLAS's idle threads would spin on the cores that the product needs.
        x, unfinished = cg(a, b, rtol=1e-10)
    if unfinished:
        raise SystemExit(f"no convergence in {unfinished} iterations")
    print(f"{a.shape[0]} unknowns, largest error: {abs(x - 1).max():.1e}")
