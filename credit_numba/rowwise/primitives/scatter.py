"""Writing to columns that the data names: histograms, assignments, and the gradient of `Take`.

Only integers are added atomically, since a float sum would depend on the order of the threads.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.collectives.histogram import Counters, atomic_add, atomic_max
from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, FLOAT_DTYPES, INT32, INT64
from credit_numba.intrinsics.indices import as_index
from credit_numba.rowwise.frontend.tracer import Tracer, bind, implements
from credit_numba.rowwise.ir.primitive import Primitive, Reach
from credit_numba.rowwise.ir.steps import Arrays, Collector, Cost, Elements, Room, Site, Step
from credit_numba.rowwise.ir.types import Type, elements, require, require_elements
from credit_numba.rowwise.primitives.index import take
from credit_numba.rowwise.primitives.keys import FromKey, ToKey

_MOST_LOCAL_BINS = 4096
_MANTISSA_BITS, _NOT_FINITE = 52, 2047  # of a float64, and the exponent of its infinities and NaNs
_BELOW_ZERO = 2**31  # what -inf adds to a bin's tally of infinities


@dataclass(frozen=True)
class Scatter(Primitive):
    """A row of zeros, updated at each index that is inside it.

    "add" adds the values, and "count" adds 1 and takes none. "max" takes int32 or int64. "set" needs the
    indices to differ.
    """

    mode: str
    extent: int
    reach = Reach.ROW

    def infer(self, *types: Type) -> Type:
        require(types[0].dtype == INT64 and len(types) == 1 + (self.mode != "count"), "bad operands")
        counts = INT32 if require_elements(*types) < 2**31 else INT64
        return elements(counts if self.mode == "count" else types[1].dtype, self.extent)

    def reference(self, *arrays: np.ndarray) -> Any:
        index, *values = arrays
        dtype = values[0].dtype if values else INT32 if index.shape[1] < 2**31 else INT64
        result = np.zeros((len(index), self.extent), FLOAT64 if dtype in FLOAT_DTYPES else dtype)
        inside = np.nonzero((index >= 0) & (index < self.extent))
        places, given = (inside[0], index[inside]), values[0][inside].astype(result.dtype) if values else 1
        if self.mode == "set":
            result[places] = given
        else:
            (np.maximum if self.mode == "max" else np.add).at(result, places, given)
        return result.astype(dtype, copy=False)

    def vjp(self, operand: int, g: Any, y: Any, *xs: Any) -> Any:
        index = xs[0]
        return np.where((index >= 0) & (index < self.extent), take(g, index, self.mode == "set"), 0)

    def expand(self, *xs: Any) -> Any:
        is_float_sum = self.mode == "add" and xs[1].dtype in FLOAT_DTYPES
        return _fixed_point_sum(xs[0], xs[1], self.extent) if is_float_sum else None

    def lower(self, rewrite: Any, *operands: int) -> int:
        graph, dtype = rewrite.graph, rewrite.node.dtype
        zero = graph.constant(0, FLOAT32 if dtype in FLOAT_DTYPES else INT64)
        table = rewrite.own_table(graph.cast(graph.spread(zero, self.extent), dtype), rewrite.position)
        is_small = self.mode in ("add", "count") and self.extent <= _MOST_LOCAL_BINS
        return graph.add(Update(self.mode, dtype, is_small), table, *operands)


@implements("scatter")
def scatter(mode: str, index: Any, values: Any, extent: int) -> Any:
    """`index` is a row of int64, and `values` a row like it, one value, or None. Integer sums are int64."""
    graph = index.graph
    given = [] if values is None else [graph.spread(values.position, index.size)]
    return Tracer(graph, graph.add(Scatter(mode, extent), index.position, *given))


def _fixed_point_sum(index: Any, values: Any, extent: int) -> Any:
    """Each bin counts in units of its largest term, so that a small bin loses nothing to a large one."""
    wide = values.astype(FLOAT64)
    exponents = scatter("max", index, (bind(ToKey(), abs(wide)) >> _MANTISSA_BITS).astype(INT32), extent)
    units = bind(FromKey(FLOAT64), np.maximum(exponents, 1).astype(INT64) << _MANTISSA_BITS)
    is_special, scale = exponents == _NOT_FINITE, 2.0 ** (61 - index.size.bit_length())
    scaled = wide / take(units, index) * scale
    infinities = (~(wide < np.inf)).astype(INT64) + (~(wide > -np.inf)).astype(INT64) * _BELOW_ZERO
    whole = scatter(
        "add", index, np.where(take(is_special, index), infinities, np.rint(scaled).astype(INT64)), extent
    )
    total = whole.astype(FLOAT64)
    if values.dtype == FLOAT64 or index.size > 2**20:
        rest = np.rint((scaled - np.rint(scaled)) * scale).astype(INT64)
        total = total + scatter("add", index, rest, extent).astype(FLOAT64) / scale
    special = np.where(whole % _BELOW_ZERO > 0, np.inf, 0.0) - np.where(whole >= _BELOW_ZERO, np.inf, 0.0)
    return np.where(is_special, special, total / scale * units)


@dataclass(frozen=True)
class Update(Step):
    """`Scatter` on a table. With `is_small`, a block first counts in its own shared memory."""

    mode: str
    dtype: np.dtype
    is_small: bool
    tables = 1
    in_place = splits = True

    @property
    def description(self) -> str:
        return "histogram" if self.mode in ("count", "add") else "scatter"

    @property
    def op(self) -> str:
        return f"scatter {self.mode}"

    def infer(self, *types: Type) -> Type:
        require_elements(*types[1:])
        return types[0]

    def cost(self, room: Room) -> Cost:
        return Cost(16 if room.blocks == 1 or self.is_small else 48, 30, 2, 1)

    def shared(self, room: Room) -> Arrays:
        is_local = room.has_tables_on_chip and room.blocks == 1
        return {"bins": ((room.result_extent,), self.dtype)} if self.is_small and not is_local else {}

    def collector(self, site: Site) -> Collector:
        return _Updating(self, site)


class _Updating(Collector):
    def __init__(self, update: Update, site: Site) -> None:
        self._mode, self._site, self._table, self._bins = (
            update.mode,
            site,
            site.table,
            site.arrays.get("bins"),
        )

    def begin(self) -> None:
        if self._bins is not None:
            Counters(self._bins, self._site.thread, self._site.room.threads, False).clear(self._table.extent)

    def _write(self, index: Any, value: Any = 1) -> None:
        if self._bins is not None:
            atomic_add(self._bins, index, value)
        elif self._mode == "set":
            self._table.store(index, value)
        else:
            self._table.update(atomic_max if self._mode == "max" else atomic_add, index, value)

    def visit(self, vectors: Sequence[Elements], state: Any) -> None:
        for vector in vectors:
            for index, *value in vector.values:
                is_inside = (index >= 0) & (index < self._table.extent)
                when(is_inside, functools.partial(self._write, as_index(index), *value))

    def finish(self, state: Any) -> None:
        bins: Any = self._bins

        def flush(at: Any, state: None) -> None:
            total = bins[at]
            when((total > 0) | (total < 0), lambda: self._table.update(atomic_add, at, total))

        if bins is not None:
            sync_block()
            loop(self._site.thread, self._table.extent, self._site.room.threads, flush)
