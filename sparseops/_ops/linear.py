"""A linear layer: input @ weight.T + bias. Its result is C-contiguous, unlike that of `dense @ sparse`."""

from math import prod

from sparseops._backends.interface import Epilogue
from sparseops._backends.layout import contiguous, with_unit_stride
from sparseops._core.arrays import Dense, Described
from sparseops._core.dtypes import DType, product_dtype
from sparseops._ops.gradients import products as gradients
from sparseops._ops.job import Job
from sparseops._ops.operation import DescribedMatrix, Operation, Result
from sparseops._ops.products import result_dtype
from sparseops._sparse.operand import Operand


def _infer(weight: DescribedMatrix, input: Described, bias: Described | None) -> Result:
    rows, columns = weight.pattern.shape
    if input.shape[-1:] != (columns,):
        raise ValueError(f"input must have a last axis of {columns}, the layer's in_features, but is {input.shape}")
    return Result((*input.shape[:-1], rows), layer_dtype(weight, input, bias))


def layer_dtype(weight: DescribedMatrix, input: Described, bias: Described | None) -> DType:
    """The dtype of a layer's result. Raises unless the bias has an item for each row of the weight."""
    rows, dtype = weight.pattern.shape[0], result_dtype(weight, input)
    if bias is not None and bias.shape != (rows,):
        raise ValueError(f"bias must have shape {(rows,)}, one for each of the layer's outputs, but has {bias.shape}")
    return dtype if bias is None else product_dtype(dtype, bias.dtype)


def _linear(job: Job, weight: Operand, input: Dense, bias: Dense | None) -> Dense:
    result, layers = job.empty(), job.backend.layers
    job.kernel_call = layers and layers.linear(weight, input, bias, result)
    if job.kernel_call is None:
        multiply_rows(job, weight, input, bias, result)
    return result


def multiply_rows(job: Job, weight: Operand, input: Dense, bias: Dense | None, result: Dense) -> None:
    """result = input @ weight.T + bias. Kernels keep the sparse side on the left, so they see the transposes."""
    memory, products, dtype = job.backend.memory, job.backend.products, job.dtype
    tokens, (rows, columns) = prod(input.shape[:-1]), weight.pattern.shape
    epilogue = None if bias is None else Epilogue(1, 1, contiguous(bias, dtype).reshape((rows, 1)))
    if input.ndim != 2:
        input = contiguous(input, dtype).reshape((tokens, columns))
    x, out = with_unit_stride(input, dtype).T, result.reshape((tokens, rows)).T
    if tokens == 1 or products.matmul_takes_transposes(weight, out):
        products.matmul(weight, x, out, epilogue)
    else:
        by_rows = memory.empty(out.shape, dtype, x)
        products.matmul(weight, contiguous(x, dtype, 1), by_rows, epilogue)
        memory.copy(by_rows, out)


LINEAR = Operation(
    "linear",
    _infer,
    _linear,
    patterns=("weight",),
    operands=("input", "bias"),
    matrices=1,
    optional=("bias",),
    gradient=gradients.LINEAR,
    autocast=True,
)
