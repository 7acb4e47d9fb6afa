"""A layer's call that PyTorch need not see, straight from the module to the CPU's fast path.

Decoding a token makes a hundred such calls, with a few microseconds of arithmetic in each.
"""

import numpy as np
import torch

from sparseops._adapters.tensor_memory import view_tensor
from sparseops._adapters.torch_private import are_unwatched
from sparseops._backends.dispatch import HOST
from sparseops._integrations.torch.nn.checkpoints import DIGEST

cimport numpy as cnp

cnp.import_array()

cdef object Tensor = torch.Tensor, Parameter = torch.nn.Parameter, from_numpy = torch.from_numpy
cdef object is_grad_enabled = torch.is_grad_enabled, replay_on_host = HOST.fast_path.replay


cdef inline bint is_plain(tensor) except -1:
    return (type(tensor) is Parameter or type(tensor) is Tensor) and tensor.is_cpu


def replay(operation, weight, input, bias, tuple options):
    """A layer's result, if an equal call has been recorded and nothing is unusual. Otherwise None, with no effect.

    The module's tensors are fetched, and its digest compared, as on the general path. Nothing of them is kept.
    """
    cdef dict state = weight.__dict__
    values, digest, held = state["_parameters"].get("values"), state["_buffers"][DIGEST], state["_held"]
    if state["_given"] or "values" in state:
        return None
    if not (is_plain(input) and is_plain(values) and is_plain(digest) and (bias is None or is_plain(bias))):
        return None
    if is_grad_enabled() and (values.requires_grad or (bias is not None and bias.requires_grad)):
        return None
    if input.is_nested or not are_unwatched((input,), operation.autocast):
        return None
    if held._shown is not None:
        held.require_unedited()
    if cnp.PyArray_ToString(view_tensor(digest, DIGEST), cnp.NPY_CORDER) != held.digest_bytes:
        return None
    bias_view = None if bias is None else view_tensor(bias, "bias")
    views = view_tensor(values, "data"), view_tensor(input, "input"), bias_view
    cdef cnp.ndarray result = replay_on_host(operation, (held.pattern,), views, options, None, None)
    if result is None:
        return None
    if cnp.PyArray_ISUSERDEF(result):
        return from_numpy(result.view(np.int16)).view(torch.bfloat16)
    return from_numpy(result)
