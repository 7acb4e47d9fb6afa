from sparseops._backend import Dense, Features, View

def gsddmm(
    op: str, lhs: Dense, lhs_ids: Dense | None, rhs: Dense, rhs_ids: Dense | None, how: Features, out: Dense
) -> None: ...
def gspmm(
    op: str, reduce: str, view: View, lhs: Dense, rhs: Dense, how: Features, out: Dense, winners: Dense | None
) -> None: ...
def edge_softmax(view: View, ids: Dense, logits: Dense, out: Dense) -> None: ...
def attention(
    view: View,
    query: Dense,
    key: Dense,
    value: Dense,
    scale: float,
    bias: Dense | None,
    out: Dense,
) -> None: ...
