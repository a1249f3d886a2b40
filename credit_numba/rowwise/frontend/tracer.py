"""The stand-in that a row function sees for an array in one row, a per-row value, or a scalar.

Its node is flat, in C order. NumPy's functions reach their implementations through `functions.dispatch`.
"""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

import numpy as np

from credit_numba.dispatch.differentiated import is_differentiated
from credit_numba.intrinsics.convert import BOOL, FLOAT8, FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.kernel.nested import check_nesting, map_leaves
from credit_numba.rowwise.frontend import refusals, samples
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.protocols import FUNCTIONS as FUNCTIONS
from credit_numba.rowwise.frontend.protocols import Protocols
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.primitive import Primitive
from credit_numba.rowwise.ir.types import Level

Function = TypeVar("Function", bound=Callable[..., Any])
ELEMENTWISE: set[str] = set()
ALIASING: set[str] = set()
TAKING_MASKED: set[str] = set()
MOST_ITERATED = 256
_MOST_NESTED = 34
_TAKING_FLOAT8 = ("reshape", "ravel", "ndarray.reshape", "ndarray.flatten")


def is_supported(dtype: np.dtype) -> bool:
    return dtype in FLOAT_DTYPES or (dtype.kind in "biu" and np.can_cast(dtype, INT64))


def kind_rank(dtype: np.dtype) -> int:
    """Bools, then integers, then floats."""
    return 2 if dtype in FLOAT_DTYPES else int(dtype != BOOL)


def _node(value: Tracer) -> Node:
    field = object.__getattribute__  # much quicker than the class's own
    return field(value, "graph").nodes[field(value, "position")]


@dataclass(eq=False, repr=False)
class Tracer(Protocols):
    """Writing in place gives it another node."""

    graph: Graph
    position: int
    was_cast: bool = False  # the user chose its dtype, so it is returned in that dtype
    argument: str | None = None  # the argument that it is, unchanged
    literal: int | None = None  # its value, if the function wrote it as a Python int
    gradient_of: str | None = None  # the argument whose shape it is summed to, if it is returned
    sample: Any = None  # see `samples`. Shipped ops need none.
    axes: tuple[int, ...] | None = None  # the shape of a row that has several
    is_transposed: bool = False  # NumPy might not hold it in C order

    is_masked: ClassVar[bool] = False  # see `functions.masked`
    twins: ClassVar[tuple[Any, ...]] = ()  # weak references to arrays that may be views of it in NumPy

    def __new__(cls, graph: Graph, position: int, *others: Any, **named: Any) -> Tracer:
        is_array = graph.nodes[position].level == Level.ELEMENT or samples.is_array(named.get("sample"))
        return object.__new__(Array if is_array else Tracer)

    def at(self, position: int) -> Tracer:
        """Another value of the same Python type, and of the same shape if it has as many elements."""
        is_alike = self.axes is not None and self.graph.nodes[position].extent == self.size
        return Tracer(self.graph, position, sample=self.sample, axes=self.axes if is_alike else None)

    def moved(self, graph: Graph, position: int) -> Tracer:
        """The same value in another graph."""
        return self._with(graph=graph, position=position)

    def renewed(self, sample: Any = None) -> Tracer:
        """The same value in an array of its own."""
        return self._with() if sample is None else self._with(sample=sample)

    def flattened(self) -> Tracer:
        """A copy with at most one axis."""
        return self.shaped((self.size,) if self.shape else ())

    def shaped(self, shape: tuple[int, ...]) -> Tracer:
        """A copy with this shape. A value that is not a row becomes one only to fill several elements."""
        graph, position, sample = self.graph, self.position, self.sample
        if self.is_row and not shape:
            position = FUNCTIONS["element"](self, 0).position
        elif math.prod(shape) != 1:
            position = graph.spread(position, math.prod(shape))
        is_row = graph.nodes[position].is_row
        if sample is not None or (shape and not is_row):
            sample = samples.with_axes(self.in_numpy, 1 if is_row else len(shape))
        axes = tuple(shape) if is_row and len(shape) > 1 else None
        return self._with(position=position, sample=sample, axes=axes, is_transposed=False)

    def _with(self, **changes: Any) -> Tracer:
        return Tracer(**{name: object.__getattribute__(self, name) for name in _FIELDS} | changes)

    @property
    def is_row(self) -> bool:
        return _node(self).type.level == Level.ELEMENT

    @property
    def is_array(self) -> bool:
        return type(self) is not Tracer

    @property
    def node(self) -> Node:
        return _node(self)

    @property
    def level(self) -> Level:
        return _node(self).type.level

    @property
    def dtype(self) -> np.dtype:
        return _node(self).type.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        node = _node(self)
        return self.axes or ((node.extent,) if node.is_row else getattr(self.sample, "shape", ()))

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise self.refusal("a row's shape cannot be assigned; write `x = x.reshape(...)`")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return _node(self).extent if self.is_row else 1

    @property
    def in_numpy(self) -> Any:
        if self.sample is None:
            self.sample = np.zeros(1, self.dtype) if self.is_row else self.dtype.type(0)
        return self.sample

    def refusal(self, reason: str) -> Exception:
        """An error that NumPy would not raise. The trace fails even if the body catches it."""
        self.graph.refusal = refusals.refusal(reason)
        return self.graph.refusal

    def check_holds(self, value: Tracer) -> None:
        if kind_rank(self.dtype) < kind_rank(value.dtype):
            kind = "floats" if value.dtype in FLOAT_DTYPES else "integers"
            raise refusals.refusal(f"a row of {self.dtype} cannot hold {kind}; write `x = x + y`")

    @unwatched
    def write(self, value: Tracer) -> Tracer:
        """Update it in place, from one value or one for each element. The caller's array is never written."""
        if any(twin() is not None for twin in self.twins):
            raise self.refusal(
                "this array, or one reshaped from it, came from transposed arrays, so whether the two share "
                "memory depends on NumPy's choice of order; call .copy() on the reshaped one"
            )
        self.check_holds(value)
        keeps_precision = not self.was_cast and self.dtype in FLOAT_DTYPES and value.dtype in FLOAT_DTYPES
        position = value.position if keeps_precision else self.graph.cast(value.position, self.dtype)
        if self.is_row:
            position = self.graph.spread(position, self.size)
        elif value.is_row:
            position = FUNCTIONS["element"](Tracer(self.graph, position), 0).position
        self.position, self.argument = position, None
        return self


_FIELDS = [field.name for field in fields(Tracer)]


class Array(Tracer):
    """A class of its own, since `collections.abc` tells arrays from numbers by these methods."""

    __hash__ = None  # type: ignore[assignment]

    def __len__(self) -> int:
        if not self.shape:
            raise refusals.refusal("len() needs a row, and this is one value per row")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        def elements(count: int) -> Iterator[Any]:
            # Not at once, because `np.iterable` only asks for the iterator.
            if count > MOST_ITERATED:
                raise self.refusal(
                    f"a row function cannot loop over {count:,} elements, as the limit is {MOST_ITERATED}; "
                    "use whole-row operations such as x.sum(), or credit.fori_loop"
                )
            for at in range(count):
                yield FUNCTIONS["python beside torch"]("builtins.iter", self[at])

        return elements(len(self))


def implements(
    *names: str, elementwise: bool = False, aliases: bool = False, masked: bool = False
) -> Callable[[Function], Function]:
    """Makes the decorated function what NumPy's functions and methods of these names do to a tracer.

    An `elementwise` one gets its operands broadcast and flat, as every ufunc does. One that `aliases` returns
    views, or else makes its own copies. Only one that is `masked` gets masked values.
    """

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        for kind, is_one in ((ELEMENTWISE, elementwise), (ALIASING, aliases), (TAKING_MASKED, masked)):
            kind.update(names if is_one else ())
        return function

    return register


def bind(primitive: Primitive, *operands: Tracer) -> Any:
    """A new node, as a tracer."""
    graph = operands[0].graph
    return Tracer(graph, graph.add(primitive, *[operand.position for operand in operands]))


def call(name: str, *arguments: Any, **keywords: Any) -> Any:
    if name not in FUNCTIONS:
        raise refusals.unsupported(name)
    has_float8 = any([isinstance(value, Tracer) and value.dtype == FLOAT8 for value in arguments])
    if has_float8 and name not in _TAKING_FLOAT8:
        raise refusals.refusal("a float8 value can only be reshaped and returned; cast to it last")
    try:
        return FUNCTIONS[name](*arguments, **keywords)
    except TypeError:
        try:
            inspect.signature(FUNCTIONS[name]).bind(*arguments, **keywords)
        except TypeError as error:
            raise refusals.refusal(
                f"`{name}` cannot take these arguments in a row function: {error}"
            ) from None
        raise


def is_arraylike(value: Any) -> bool:
    """Whether it is a real array, or a list, with at least one axis."""
    return not isinstance(value, Tracer) and (
        isinstance(value, list | tuple | range)
        or (not isinstance(value, type) and bool(getattr(value, "shape", 0)))
    )


def lift(graph: Graph, value: Any, beside: Sequence[Any] = ()) -> Tracer:
    """A number or an array becomes a constant. An array of floats is as precise as the values `beside` it."""
    if isinstance(value, Tracer):
        if value.graph is not graph:
            raise refusals.refusal("this value was saved from another call; pass it as an argument")
        return value.settled() if value.is_masked else value
    if is_differentiated(value):
        what = "tensor" if hasattr(value, "requires_grad") else "JAX tracer"
        raise refusals.refusal(f"a {what} from outside would get no gradient; pass it as an argument")
    if is_arraylike(value):
        return FUNCTIONS["lift_array"](graph, value, beside)
    number = value.item() if hasattr(value, "item") else value
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        return Tracer(graph, graph.constant(number, INT64), sample=0)
    for kind, dtype in ((bool, BOOL), (int, INT64), (float, FLOAT64)):
        if isinstance(number, kind):
            literal = value if type(value) is int else None
            sample = value if isinstance(value, np.generic) else kind(0)
            return Tracer(
                graph,
                graph.constant(number, dtype),
                literal=literal,
                sample=sample if graph.is_users else None,
            )
    raise refusals.refusal(f"a row function computes with real numbers, not with {value!r}")


def lift_all(*values: Any) -> list[Tracer]:
    graph = next(tracers_in(values)).graph
    return [lift(graph, value, values) for value in values]


def tracers_in(values: Iterable[Any]) -> Iterator[Tracer]:
    """Those in lists too, to the depth that an array can have."""
    for _ in range(_MOST_NESTED):
        inner = {}
        for value in values:
            if isinstance(value, Tracer):
                yield value
            elif isinstance(value, list | tuple):
                inner[id(value)] = value
            elif isinstance(value, np.ndarray) and value.dtype == object:
                inner[id(value)] = list(value.flat)
        if not inner:
            return
        values = itertools.chain.from_iterable(inner.values())


def _own_copy(value: Any) -> Any:
    return value.renewed() if isinstance(value, Tracer) else value


@unwatched
def copies(arguments: dict[str, Any]) -> dict[str, Any]:
    """Arguments that a body may update in place."""
    for name, value in arguments.items():
        check_nesting(name, value)
    return {name: map_leaves(_own_copy, value) for name, value in arguments.items()}
