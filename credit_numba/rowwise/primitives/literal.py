"""A constant row, such as a filter's taps. It is compiled into the kernel."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.rowwise.ir.core import Source
from credit_numba.rowwise.ir.types import Type, elements
from credit_numba.rowwise.primitives.table import Load


@dataclass(frozen=True, repr=False)
class Literal(Source):
    data: bytes
    dtype: np.dtype
    extent: int

    def __repr__(self) -> str:
        return f"Literal({hashlib.sha256(self.data).hexdigest()}, {self.dtype})"

    def infer(self, *types: Type) -> Type:
        return elements(self.dtype, self.extent)

    def reference(self, *arrays: np.ndarray) -> Any:
        return np.frombuffer(self.data, self.dtype)[None]

    def lower(self, rewrite: Any, *operands: int) -> int:
        return rewrite.graph.add(Load(), rewrite.graph.add(self), rewrite.graph.columns(self.extent))
