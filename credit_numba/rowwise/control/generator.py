"""`credit.default_rng`. Its formulas run on flat tracers in a body, and on NumPy's arrays outside one."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, INT64
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.graph import Graph, current_graph
from credit_numba.rowwise.frontend.made import settled
from credit_numba.rowwise.frontend.promotion import as_float, converted
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.stand_ins import number_of
from credit_numba.rowwise.frontend.tracer import Tracer, bind, is_supported, lift
from credit_numba.rowwise.functions.shapes import check_size
from credit_numba.rowwise.ir.core import RowNumber
from credit_numba.rowwise.ir.node import ancestors
from credit_numba.rowwise.ir.primitive import Primitive
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.draw import Draw, draw, mass_unit
from credit_numba.rowwise.primitives.random import RandomBits, RandomKey

_WORD = 2**32 - 1
_SUM_TOLERANCE = 2**-7  # what bfloat16 probabilities need
_INSTEAD = {
    "multinomial": "rng.choice(len(p), p=p) for one trial",
    **dict.fromkeys(["permutation", "permuted", "shuffle"], "x[np.argsort(rng.random(len(x)))]"),
    "binomial": "rng.random(size) < p for one trial",
}


def default_rng(seed: Any, offset: Any = 0) -> "Generator":
    """Random numbers for a row function's body, which differ from row to row and from draw to draw.

    `seed` and `offset` are integers: numbers, 0-d arrays, or one for each row. The same pair gives the same
    numbers, so pass a new `offset` on each call. With a seed for each row, a row's numbers do not depend on
    its place in the batch, and are those that this gives outside a row function.
    """
    return Generator(seed, offset)


class Generator:
    """A part of `numpy.random.Generator`, with its arguments but not its numbers."""

    def __init__(self, seed: Any, offset: Any) -> None:
        self._graph = graph = current_graph()
        self._seed, self._offset = _integer("seed", seed), _integer("offset", offset)
        self._row: Any = np.int64(0)
        self._counts: dict[Any, Any] = {}  # of draws. In a body, the region has them.
        if graph is not None:
            self._seed, self._offset, self._row = _traced(graph, self._seed, self._offset)
        (self._counts if graph is None else graph.region.draws)[self] = 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.random.Generator, name) or current_graph() is None:
            raise AttributeError(f"credit.default_rng has no {name!r}")
        instead = _INSTEAD.get(name, "random, uniform, normal, gumbel, exponential, integers or choice")
        raise refusals.refusal(f"credit.default_rng has no `{name}`; use {instead}")

    def random(self, size: Any = None, dtype: Any = None) -> Any:
        """Uniform from 0 up to, and never, 1."""
        return self._floats(_Draw.uniform, size, dtype)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        fraction = self._floats(_Draw.uniform, size, None, low, high)
        _require(np.logical_not(np.less(high, low)), "rng.uniform needs low <= high")
        return low + (high - low) * fraction

    def standard_normal(self, size: Any = None, dtype: Any = None) -> Any:
        return self._floats(_Draw.normal, size, dtype)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _placed(self._floats(_Draw.normal, size, None, loc, scale), loc, scale)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _placed(self._floats(_Draw.gumbel, size, None, loc, scale), loc, scale)

    def standard_exponential(self, size: Any = None, dtype: Any = None) -> Any:
        return self._floats(_Draw.exponential, size, dtype)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return _placed(self._floats(_Draw.exponential, size, None, scale), 0.0, scale)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        """From `low` up to `high`, or from 0 up to `low`. There may be up to 2**63 - 1 values."""
        low, high = map(_wide, (0, low) if high is None else (low, high))
        if (dtype := np.dtype(dtype)).kind not in "biu" or not is_supported(dtype):
            raise ArgumentTypeError(f"dtype is {dtype}; use bool, or an integer type below uint64")
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        last = high if endpoint else high - 1
        _require(low <= last, "rng.integers needs low < high")
        _require((low >= least) & (last <= most), f"rng.integers needs bounds that {dtype} can hold")
        span = last - low + 1
        _require(
            (span > 0) & (span <= 2**63 - 1), "rng.integers takes up to 2**63 - 1 values; narrow the bounds"
        )
        draw = self._draw(size, low, high)
        words = [draw.shaped(draw.bits(half)) for half in (0, 1)]
        with np.errstate(over="ignore"):
            result = low + _scaled(words[0], words[1], span)
        return result.astype(dtype)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        """One element of `a`, or of `range(a)`, with the probabilities `p`. With `size`, leave `p` out."""
        count = len(a) if np.ndim(a) else operator.index(a)
        if size is not None and (p is not None or not replace):
            raise refusals.refusal(
                "rng.choice makes one draw with `p` or without replacement; for k of them, use "
                "np.argsort(-np.log(p) - rng.gumbel(size=len(p)))[:k]"
            )
        if p is not None and np.shape(p) != (count,):
            raise ArgumentError(
                f"p has shape {np.shape(p)}; give one probability for each of {count} choices"
            )
        index = self.integers(count, size=size) if p is None else self._weighted(p)
        if not np.ndim(a):
            return index
        return (np.asarray(a) if self._graph is None else lift(self._graph, a))[index]

    @unwatched
    def _weighted(self, p: Any) -> Any:
        fraction, unit = self._draw(None).uniform(FLOAT64), mass_unit(len(p)) / 2
        if self._graph is None:
            p = np.asarray(p, FLOAT64)
            masses = (np.clip(p, 0, 2) * unit).astype(INT64)[None]
            column, total = (
                each.item() for each in Draw().reference(masses, fraction[:, None], np.ones(1, INT64))
            )
        else:
            p = as_float(lift(self._graph, p)).shaped((len(p),))
            column, total = draw(converted(np.fmin(np.fmax(p, 0), 2) * unit, INT64), fraction)
        is_normal = abs(total - int(unit)) <= int(unit * _SUM_TOLERANCE)
        _require(
            is_normal & np.all(p >= 0), "rng.choice needs probabilities that are not negative, and sum to 1"
        )
        return column

    @unwatched
    def _floats(self, formula: Callable[..., Any], size: Any, dtype: Any, *parameters: Any) -> Any:
        if dtype is not None and (dtype := np.dtype(dtype)) not in (FLOAT32, FLOAT64):
            raise ArgumentTypeError(f"dtype is {dtype}; use float32 or float64")
        draw = self._draw(size, *parameters)
        precision = dtype if dtype is not None else FLOAT64 if self._graph is None else self._graph.arithmetic
        result = draw.shaped(_converted(formula(draw, precision), precision))
        if not isinstance(result, Tracer):
            return result if draw.shape else result.item()
        result.was_cast = dtype is not None and bool(draw.shape)
        return result.renewed(np.zeros(1, FLOAT64 if dtype is None else dtype) if draw.shape else 0.0)

    def _draw(self, size: Any, *parameters: Any) -> "_Draw":
        graph = current_graph()
        counts = self._counts if graph is None else graph.region.draws
        if graph is not self._graph or self not in counts:
            raise refusals.refusal(
                "this generator was made outside the function or loop that is running; make it with "
                "credit.default_rng(seed, offset) in the body, and pass the seed and offset as arguments"
            )
        number, counts[self] = counts[self], counts[self] + 1
        shape = _shape(size, [np.shape(each) for each in parameters])
        if graph is None:
            columns: Any = np.arange(math.prod(shape))
        else:
            check_size(math.prod(shape), self._seed)
            columns = (
                Tracer(graph, graph.columns(math.prod(shape)))
                if shape
                else Tracer(graph, lift(graph, 0).position)
            )
        return _Draw(graph, (self._seed, self._offset, number), columns, self._row, shape)


def fractions(graph: Graph, seed: Any, offset: Any) -> Callable[[Any], Any]:
    """For a shipped op: a function that gives element i of a new generator's `random(n, np.float64)`."""
    seed, offset, row = _traced(graph, _integer("seed", seed), _integer("offset", offset))
    return lambda index: _Draw(graph, (seed, offset, 0), index, row, ()).uniform(FLOAT64)


def _traced(graph: Graph, seed: Any, offset: Any) -> tuple[Tracer, Tracer, Tracer]:
    """With the row that keys the numbers."""
    seed = lift(graph, seed)
    row = lift(graph, 0) if _differs_by_row(seed) else Tracer(graph, graph.add(RowNumber()))
    return Tracer(graph, graph.per_row(seed.position)), lift(graph, offset), row


class _Draw:
    def __init__(
        self, graph: Graph | None, identity: Sequence[Any], columns: Any, row: Any, shape: tuple[int, ...]
    ) -> None:
        self._graph, self._identity, self._columns, self._row, self.shape = (
            graph,
            identity,
            columns,
            row,
            shape,
        )

    def _apply(self, primitive: Primitive, *operands: Any) -> Any:
        if self._graph is None:
            return primitive.reference(*[np.asarray(each, INT64) for each in operands])
        return bind(primitive, *[lift(self._graph, each) for each in operands])

    def shaped(self, flat: Any) -> Any:
        if not isinstance(flat, Tracer):
            return flat.reshape(self.shape)[()]
        return flat.renewed(flat.in_numpy).shaped(self.shape)

    def bits(self, half: int, of_pair: int | None = None) -> Any:
        key = self._apply(RandomKey(half), *self._identity)
        return self._apply(RandomBits(of_pair), key, self._columns, self._row)

    def uniform(self, dtype: np.dtype, of_pair: int | None = None) -> Any:
        """A float32 one is the float64 one cut short."""
        high = self.bits(0, of_pair)
        if dtype == FLOAT32:
            return _converted(high >> 8, dtype) * 2.0**-24
        return _converted(high << 21 | self.bits(1, of_pair) >> 11, dtype) * 2.0**-53

    def _inside(self, dtype: np.dtype, of_pair: int | None = None) -> Any:
        """Never 0 or 1, and with all its bits near 0, where a tail comes from."""
        if dtype == FLOAT32:
            return np.minimum(_converted(self.bits(0, of_pair), dtype) * 2.0**-32 + 2.0**-33, 1 - 2.0**-24)
        return np.maximum(self.uniform(dtype, of_pair), 2.0**-54)

    def exponential(self, dtype: np.dtype) -> Any:
        return -np.log(self._inside(dtype))

    def gumbel(self, dtype: np.dtype) -> Any:
        return -np.log(-np.log1p(-self._inside(dtype)))

    def normal(self, dtype: np.dtype) -> Any:
        """Box and Muller's pair, in neighbouring columns."""
        radius = np.sqrt(-2 * np.log(self._inside(dtype, 0)))
        turns = self.uniform(dtype, 1) - 0.25 * _converted(self._columns & 1, dtype)
        return radius * np.cos(turns * (2 * math.pi))


def _converted(value: Any, dtype: np.dtype) -> Any:
    return converted(value, dtype) if isinstance(value, Tracer) else value.astype(dtype)


def _scaled(high: Any, low: Any, span: Any) -> Any:
    """The top half of the product of a 64-bit fraction and `span`. Sums may wrap, so shifts are masked."""
    span_high, span_low = span >> 32, span & _WORD
    middle = high * span_low + (low * span_low >> 32 & _WORD)
    return high * span_high + (middle >> 32 & _WORD) + (low * span_high + (middle & _WORD) >> 32 & _WORD)


def _placed(value: Any, loc: Any, scale: Any) -> Any:
    _require(np.logical_not(np.less(scale, 0)), "a random number's scale is negative; use 0 or more")
    value = value if type(scale) in (int, float) and scale == 1 else scale * value
    return value if type(loc) in (int, float) and loc == 0 else loc + value


def _require(condition: Any, message: str) -> None:
    if isinstance(condition := settled(condition), Tracer):
        holds: Any = np.all(condition) if condition.is_row else condition
        condition.graph.require(holds.position, message)
    elif not np.all(condition):
        raise ArgumentError(message)


def _wide(bound: Any) -> Any:
    if isinstance(bound := settled(bound), int | np.integer):
        return int(bound)
    bound = bound if isinstance(bound, Tracer) else np.asarray(bound)
    if bound.dtype.kind not in "iu":
        raise ArgumentTypeError(f"a bound of rng.integers is {bound.dtype}; pass integers")
    return bound if bound.dtype == INT64 else bound.astype(INT64)


def _shape(size: Any, parameters: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        if size is None:
            return np.broadcast_shapes(*parameters)
        size = number_of(size)
        shape = tuple(map(operator.index, size if isinstance(size, tuple | list) else [size]))
        if np.broadcast_shapes(shape, *parameters) == shape:
            return shape
    except ValueError:
        pass
    raise ArgumentError(
        f"size is {size!r}; use a shape that those of the parameters, {parameters}, broadcast to"
    )


def _integer(name: str, value: Any) -> Any:
    """As an int64 with the same low 64 bits."""
    if isinstance(value, Tracer):
        if value.dtype.kind not in "iu" or value.size != 1:
            hint = f'; if it has one for each row, use credit.rowwise(per_row=["{value.argument}"])'
            raise refusals.refusal(
                f"{name} is {value!r}, and must be one integer" + hint * bool(value.is_row and value.argument)
            )
        value = converted(Tracer(value.graph, value.shaped(()).position), INT64)
        if value.level > Level.CALL:
            return value
    elif np.size(value) != 1 or not (isinstance(value, int) or np.asarray(value).dtype.kind in "iu"):
        raise ArgumentTypeError(f"{name} is {value!r}; pass one integer")
    else:
        value = np.asarray(value).item()
    return (value + 2**63) % 2**64 - 2**63


def _differs_by_row(seed: Tracer) -> bool:
    graph = seed.graph
    sources = [graph.nodes[at] for at in ancestors(graph.nodes, [seed.position])]
    return any(node.op == "input" and node.primitive.name not in graph.shared_arguments for node in sources)
