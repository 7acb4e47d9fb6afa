from typing import TypeAlias

from sparseops._backends.interface import RowGroups
from sparseops._core.arrays import HostArray

_Tiles: TypeAlias = tuple[HostArray, HostArray | None, HostArray | None]

BLOCK: int
TILED_KEY_COST: int
TILED_BLOCK_COST: int

def tile_entries(by_key: RowGroups[HostArray], queries: int, tiles: _Tiles) -> None: ...
def tile_dense(mask: HostArray, tiles: _Tiles) -> None: ...
def split_tiles(tiles: _Tiles, kept: _Tiles, indptr: HostArray, indices: HostArray | None) -> None: ...
def shares_keys(by_query: RowGroups[HostArray]) -> bool: ...
def survivors(queries: HostArray, keys: HostArray, dropout: float, seed: int, out: HostArray) -> None: ...

class Call:
    def __init__(
        self,
        by_query: RowGroups[HostArray],
        tiles: _Tiles | None,
        query: HostArray,
        key: HostArray,
        value: HostArray,
        out: HostArray | None,
        softmax: HostArray | None,
        scale: float,
        heads: int = 1,
        bias: HostArray | None = None,
        dropout: float = 0,
        seed: int = 0,
    ) -> None: ...
    def forward(self) -> None: ...
    def backward(
        self,
        by_key: RowGroups[HostArray],
        to_out: HostArray,
        to_query: HostArray,
        to_key: HostArray,
        to_value: HostArray,
        to_bias: HostArray | None,
    ) -> None: ...
