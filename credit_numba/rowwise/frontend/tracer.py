"""The stand-in that a row function sees for one row, one per-row value, or one scalar."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT8, FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.kernel.nested import check_nesting, map_leaves
from credit_numba.location import is_in_package
from credit_numba.rowwise.frontend import refusals, samples
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.ir.primitive import Primitive
from credit_numba.rowwise.ir.types import Level

Function = TypeVar("Function", bound=Callable[..., Any])
# The NumPy functions and methods that a tracer supports, by name. `implements` fills it.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_METHODS = {name for name in dir(np.ndarray) if not name.startswith("_")}
_DESCRIPTIONS = ("shape", "ndim", "size")
# Protocols that NumPy and Python look up, whatever the sample has.
_OPEN = {"__array_ufunc__", "__array_function__", "__copy__", "__deepcopy__", "__dict__"}
_signature = functools.cache(inspect.signature)


def is_supported(dtype: np.dtype) -> bool:
    return dtype in FLOAT_DTYPES or (dtype.kind in "biu" and np.can_cast(dtype, INT64))


def _rank(dtype: np.dtype) -> int:
    """Bools, then integers, then floats."""
    return 2 if dtype in FLOAT_DTYPES else int(dtype != BOOL)


def _node(value: Tracer) -> Node:
    fields = object.__getattribute__(value, "__dict__")  # much quicker than through the class's own
    return fields["graph"].nodes[fields["position"]]


def _in_place(ufunc: np.ufunc) -> Any:
    """`x -= m` changes every name for an array, as in NumPy. Scalars are immutable, and get a new value."""

    def method(self: Tracer, other: Any) -> Any:
        if not self.is_array:
            return NotImplemented
        result = ufunc(self, other)
        return self.write(result) if self.is_row or self.can_hold(result) else result

    return method


def _tests_types(frame: FrameType) -> bool:
    """NumPy's own dispatch asks for an operand's class too, and any answer suits that."""
    return "isinstance" in frame.f_code.co_names


def _refuses(reason: str) -> Any:
    def method(self: Tracer, *arguments: Any, **keywords: Any) -> Any:
        raise self.refusal(reason)

    return method


@dataclass(eq=False, repr=False)
class Tracer(np.lib.mixins.NDArrayOperatorsMixin):
    """To code outside the package, its class, dtype, shape and attributes are those of its `sample`."""

    graph: Graph
    position: int
    was_cast: bool = False  # the user chose its dtype, so it is returned in that dtype
    argument: str | None = None  # the argument that it is, unchanged
    literal: int | None = None  # its value, if the function wrote it as a Python int
    gradient_of: str | None = None  # the argument whose shape it is summed to, if it is returned
    sample: Any = None  # see `samples`. Shipped ops need none.
    is_broadcast: bool = False  # in NumPy it would share memory with an array of another shape

    def __new__(cls, graph: Graph, position: int, *others: Any, **named: Any) -> Tracer:
        is_array = graph.nodes[position].level == Level.ELEMENT or samples.is_array(named.get("sample"))
        return object.__new__(_Array if is_array else Tracer)

    def at(self, position: int) -> Tracer:
        """Another value of the same Python type."""
        return Tracer(self.graph, position, sample=self.sample)

    def moved(self, graph: Graph, position: int) -> Tracer:
        """The same value in another graph."""
        return self._with(graph=graph, position=position)

    def renewed(self, sample: Any = None) -> Tracer:
        """The same value in an array of its own."""
        return self._with(sample=self.sample if sample is None else sample, is_broadcast=False)

    def _with(self, **changes: Any) -> Tracer:
        return Tracer(**vars(self) | changes)

    @property
    def is_row(self) -> bool:
        return _node(self).level == Level.ELEMENT

    @property
    def is_array(self) -> bool:
        return type(self) is _Array

    @property
    def node(self) -> Node:
        return _node(self)

    @property
    def level(self) -> Level:
        return _node(self).level

    @property
    def dtype(self) -> np.dtype:
        return _node(self).dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,) if self.is_row else ()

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

    def can_hold(self, value: Tracer) -> bool:
        return _rank(self.dtype) >= _rank(value.dtype) and (self.is_row or not value.is_row)

    @unwatched
    def write(self, value: Tracer) -> Tracer:
        """Update it in place. The caller's array is never written."""
        if self.is_broadcast:
            raise self.refusal("np.broadcast_arrays made a view of this array, so write `x = x + y`")
        if not self.can_hold(value):
            kind = "floats" if value.dtype in FLOAT_DTYPES else "integers"
            raise refusals.refusal(f"a row of {self.dtype} cannot hold {kind}; write `x = x + y`")
        keeps_precision = not self.was_cast and self.dtype in FLOAT_DTYPES and value.dtype in FLOAT_DTYPES
        position = value.position if keeps_precision else self.graph.cast(value.position, self.dtype)
        self.position, self.argument = (
            self.graph.spread(position, self.size) if self.is_row else position,
            None,
        )
        return self

    def __repr__(self) -> str:
        return f"<{('scalar', 'per-row value', 'row')[self.level]} of {self.dtype}>"

    def __format__(self, specification: str) -> str:
        if specification:
            raise self.refusal(refusals.NEEDS_NUMBER)
        return repr(self)

    def __getattribute__(self, name: str) -> Any:
        if name in _OPEN or is_in_package(sys._getframe(1).f_code):
            return object.__getattribute__(self, name)
        sample = self.in_numpy
        if name == "__class__":
            if self.argument in self.graph.arrays_of_scalars and _tests_types(sys._getframe(1)):
                raise self.refusal(refusals.ARRAY_OR_SCALAR.format(name=self.argument))
            return type(sample)
        if name == "dtype" or (name in _DESCRIPTIONS and not self.is_row):
            return getattr(sample, name)
        if not hasattr(sample, name):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        sample = self.in_numpy
        if name.startswith("_") or not hasattr(sample, name):
            raise AttributeError(f"this value is {type(sample).__name__}, which has no attribute {name!r}")
        if name not in FUNCTIONS or name not in _METHODS:
            raise refusals.unsupported(name)
        return functools.partial(_as_numpy, name, getattr(type(sample), name), self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        name = ufunc.__name__
        if not any(
            getattr(sys.modules.get(home), name, None) is ufunc for home in ("numpy", "scipy.special")
        ):
            raise refusals.unsupported(name)
        if method == "reduce":
            return _as_numpy(_REDUCTIONS.get(name, f"{name}.reduce"), ufunc.reduce, *operands, **keywords)
        if method != "__call__":
            raise refusals.unsupported(method)
        target, *_ = keywords.pop("out", (None,))
        result = _as_numpy(name, ufunc, *operands, **keywords)
        if target is None:
            return result
        if not isinstance(target, Tracer) or not target.is_array or result.is_row > target.is_row:
            raise refusals.refusal("`out` can only be one of the function's own rows; use the returned value")
        return lift(result.graph, target).write(result)

    def __array_function__(
        self, function: Callable[..., Any], kinds: Any, arguments: Any, keywords: Any
    ) -> Any:
        name = function.__name__
        if function.__module__ not in ("numpy", "numpy.linalg"):
            raise refusals.unsupported(f"{function.__module__}.{name}")
        if name in _DESCRIPTIONS:
            is_ours = is_in_package(sys._getframe(1).f_code)
            like = np.broadcast_to(0, self.shape) if self.is_row or is_ours else self.in_numpy
            return function(like, *arguments[1:], **keywords)
        return _as_numpy(name, function, *arguments, **keywords)

    def __getitem__(self, index: Any) -> Tracer:
        return _as_numpy("getitem", samples.getitem, self, *(index if type(index) is tuple else (index,)))

    def __round__(self, decimals: int | None = None) -> Tracer:
        return _as_numpy("round", round, self, 0 if decimals is None else decimals)

    def __copy__(self) -> Tracer:
        return self.renewed()

    def __deepcopy__(self, memo: Any) -> Tracer:
        return self.renewed()

    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (np.divide, np.floor_divide, np.remainder))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __ipow__ = _in_place(np.power)
    __bool__ = _refuses(refusals.BRANCH)
    __float__ = __int__ = __index__ = __complex__ = __trunc__ = _refuses(refusals.NEEDS_NUMBER)
    __setitem__ = _refuses("a row function cannot assign to elements; use np.where, with credit.columns(x)")
    __array__ = __reduce_ex__ = _refuses(
        "a row cannot become a real array here; use NumPy's ufuncs and reductions on it directly"
    )
    __iter__: Any = None


class _Array(Tracer):
    """A class of its own, since `collections.abc` tells arrays from numbers by these methods."""

    def __len__(self) -> int:
        if not self.is_row and not self.sample.shape:
            raise refusals.refusal("len() needs a row, and this is one value per row")
        return self.size

    def __iter__(self) -> Iterator[Any]:
        len(self)

        def refuse() -> None:
            raise self.refusal(
                "a row function cannot loop over elements; use whole-row operations such as x.sum()"
            )

        # Not at once, because `np.iterable` only asks for the iterator.
        return iter(refuse, None)


def implements(*names: str) -> Callable[[Function], Function]:
    """Makes the decorated function what NumPy's functions and methods of these names do to a tracer."""

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def bind(primitive: Primitive, *operands: Tracer) -> Any:
    """A new node, as a tracer."""
    graph = operands[0].graph
    return Tracer(graph, graph.add(primitive, *[operand.position for operand in operands]))


def call(name: str, *arguments: Any, **keywords: Any) -> Any:
    if name not in FUNCTIONS:
        raise refusals.unsupported(name)
    if any([isinstance(value, Tracer) and value.dtype == FLOAT8 for value in arguments]):
        raise refusals.refusal("a float8 value can only be returned; cast to it last")
    try:
        _signature(FUNCTIONS[name]).bind(*arguments, **keywords)
    except TypeError as error:
        raise refusals.refusal(f"`{name}` cannot take these arguments in a row function: {error}") from None
    return FUNCTIONS[name](*arguments, **keywords)


@unwatched
def _as_numpy(name: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """`call`, with a result that is a view or a new array, and of the type, as NumPy's `function` has it."""
    result = call(name, *arguments, **keywords)
    tracers = [value for value in (*arguments, *keywords.values()) if isinstance(value, Tracer)]
    if not isinstance(result, Tracer) or all([each.sample is None for each in tracers]):
        return result

    def sample_of(value: Any) -> Any:
        return value.in_numpy if isinstance(value, Tracer) else value

    named = {key: sample_of(value) for key, value in keywords.items()}
    sample = samples.repeat(function, [sample_of(value) for value in arguments], named)
    if samples.is_view(sample, (first := tracers[0]).sample) and first.is_row == result.is_row:
        if first.position != result.position:
            first.position, first.argument = result.position, None
        first.was_cast |= result.was_cast
        return first
    if sample is None or (result.is_row and not samples.is_array(sample)):
        sample = np.zeros(1, result.dtype) if result.is_row else result.dtype.type(0)
    # It keeps NumPy's dtype, even where it is computed in a wider one.
    dtype = np.asarray(sample).dtype
    is_alike = is_supported(dtype) and _rank(dtype) == _rank(result.dtype) and result.dtype != FLOAT8
    return result.renewed(samples.with_dtype(sample, dtype if is_alike else result.dtype))


def lift(graph: Graph, value: Any) -> Tracer:
    """A number becomes a constant."""
    if isinstance(value, Tracer):
        if value.graph is not graph:
            raise refusals.refusal("this value was saved from another call; pass it as an argument")
        return value
    if isinstance(value, list | tuple) or getattr(value, "shape", None):
        raise refusals.refusal(
            "a row function cannot use an array from outside; pass it as an argument, "
            "or use credit.columns(x) for the column numbers"
        )
    if getattr(value, "requires_grad", False):
        raise refusals.refusal("a tensor from outside would get no gradient; pass it as an argument")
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
    graph = next(value.graph for value in values if isinstance(value, Tracer))
    return [lift(graph, value) for value in values]


def _own_copy(value: Any) -> Any:
    return value.renewed() if isinstance(value, Tracer) else value


@unwatched
def copies(arguments: dict[str, Any]) -> dict[str, Any]:
    """Arguments that a body may update in place."""
    for name, value in arguments.items():
        check_nesting(name, value)
    return {name: map_leaves(_own_copy, value) for name, value in arguments.items()}


def on_copies(body: Callable[[dict[str, Any]], Any], arguments: dict[str, Any]) -> Any:
    """Call a row function from another. As from outside, it writes no argument and its results are new."""
    return copies({"the result": body(copies(arguments))})["the result"]
