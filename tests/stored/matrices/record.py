"""Record pickled matrices and batches: python record.py COMMIT, with that commit installed.

Never record a file again: every release must open these. Each holds a dict from a name to (source, matrix). The matrix
equals DENSE, or for a batch its items are DENSE times 1, 2 and 3. `source` is what it shares its values with, or None.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

import sparseops as so

DENSE = np.array([[0.0, 2, 5], [6, 7, 0]])
# Out of order, with a duplicate and a stored zero.
ROW, COL, VALUES = np.int32([1, 0, 1, 0, 1, 0]), np.int32([1, 2, 0, 1, 1, 0]), np.array([3.0, 5, 6, 2, 4, 0])
FACTORS = np.array([[1.0], [2], [3]])


def coo(values=VALUES):
    return so.COO(ROW, COL, values, shape=DENSE.shape)


def first_release():
    """Version 1 of a matrix. Only a tensor that requires a gradient stayed shared."""
    owned = {
        "coo": coo(),
        "csr": coo(VALUES.astype("f4")).tocsr(),
        "csc": coo(VALUES.astype("c16")).T.tocsr().T,
        "int64 indices": so.COO(ROW.astype("i8"), COL.astype("i8"), VALUES.astype("i1"), shape=DENSE.shape),
        "pattern": so.COO(*(each.repeat(VALUES.astype(int)) for each in (ROW, COL)), shape=DENSE.shape),
        "tensor": coo(torch.tensor(VALUES)),
    }
    weight = torch.nn.Parameter(torch.tensor(VALUES))
    return {name: (None, a) for name, a in owned.items()} | {"parameter": (weight, coo(weight))}


def second_release():
    """Version 2 of a matrix, and version 1 of a batch."""
    pattern, stack = coo(None), so.stack([coo(factor * VALUES) for factor in FACTORS])
    items, rows, columns = np.tile([2, 0, 1], 6), ROW.repeat(3), COL.repeat(3)
    cube = scipy.sparse.coo_array((VALUES.repeat(3) * (items + 1), (items, rows, columns)), shape=(3, *DENSE.shape))

    def tied(source):
        return so.asparse(source, copy=False)

    shared = {
        "array": (VALUES.copy(), pattern.with_data),
        "frozen tensor": (torch.tensor(VALUES), pattern.with_data),
        "reordered parameter": (torch.nn.Parameter(torch.tensor(VALUES)), lambda v: pattern.with_data(v).tocsr()),
        "SciPy": (scipy.sparse.csc_array(DENSE), tied),
        "reordered sparse tensor": (torch.tensor(DENSE).to_sparse_csc(), lambda v: tied(v).tocsr()),
        "non-zeros": (np.asfortranarray(DENSE), tied),
        "item": (FACTORS[::-1] * VALUES, lambda v: pattern.with_data(v)[2]),
        "item of SciPy": (cube.copy(), lambda v: tied(v)[0]),
        "batch on one pattern": (FACTORS * VALUES, pattern.with_data),
        "batch of a parameter": (torch.nn.Parameter(torch.tensor(FACTORS * VALUES).flatten()), stack.with_data),
        "batch of SciPy": (cube, tied),
        "batch of sharing items": (FACTORS * VALUES, lambda v: so.stack(list(pattern.with_data(v)))),
    }
    owned = {
        "batch": stack,
        "batch by columns": so.stack([coo(factor * VALUES).T.tocsr() for factor in FACTORS]).mT,
        "batch that owns one pattern's values": so.asparse(pattern.with_data(FACTORS * VALUES)),
    }
    return {name: (None, a) for name, a in owned.items()} | {name: (v, make(v)) for name, (v, make) in shared.items()}


if __name__ == "__main__":
    commit = sys.argv[1]
    recorded = first_release() | ({} if commit == "821acf7" else second_release())
    stem = Path(__file__).with_name(commit)
    # A matrix that shares a tensor is part of a model, which PyTorch saves.
    with_tensors = {name: pair for name, pair in recorded.items() if torch.is_tensor(pair[0])}
    torch.save(with_tensors, stem.with_suffix(".pt"))
    stem.with_suffix(".pickle").write_bytes(pickle.dumps({n: p for n, p in recorded.items() if n not in with_tensors}))
