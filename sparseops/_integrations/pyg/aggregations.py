"""The aggregation modules, with which a model pools its nodes."""

import torch_geometric.nn as gnn
from torch import Tensor

from sparseops._integrations.pyg.indices import graph_of_groups
from sparseops._integrations.pyg.layer import is_covered, is_index, plain_copy


class _Aggregation(gnn.Aggregation):  # type: ignore[misc]
    def reduce(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        reduce: str = "sum",
    ) -> Tensor:
        is_by_rows = is_covered(x, index) and is_index(index, 1) and dim in (0, -x.ndim)
        if index is None or dim_size is None or not is_by_rows or index.shape[0] != x.shape[0]:
            return super().reduce(x, index, ptr, dim_size, dim, reduce)
        return graph_of_groups(index, dim_size).reduce(x, reduce)

    __prepare_scriptable__ = plain_copy


class SumAggregation(_Aggregation, gnn.SumAggregation):  # type: ignore[misc]
    pass


class MeanAggregation(_Aggregation, gnn.MeanAggregation):  # type: ignore[misc]
    pass


class MaxAggregation(_Aggregation, gnn.MaxAggregation):  # type: ignore[misc]
    pass
