"""Tile semaphores, with which a kernel starts on the tiles that an earlier one has finished."""

from credit_numba.sync.copy_stage import Copy
from credit_numba.sync.graph import Dependency
from credit_numba.sync.orders import column_major, grouped, row_major, strided
from credit_numba.sync.pipeline import Pipeline
from credit_numba.sync.policies import Conv2D, Row, Strided, Tile
from credit_numba.sync.row_stage import RowStage
from credit_numba.sync.stage import Stage

__all__ = [
    "Conv2D",
    "Copy",
    "Dependency",
    "Pipeline",
    "Row",
    "RowStage",
    "Stage",
    "Strided",
    "Tile",
    "column_major",
    "grouped",
    "row_major",
    "strided",
]
