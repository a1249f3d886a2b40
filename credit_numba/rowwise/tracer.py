"""The stand-in that a row function sees for one row, one per-row value, or one scalar."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import BOOL, FLOAT8, FLOAT64, FLOAT_DTYPES, INT64
from credit_numba.kernel.nested import map_leaves
from credit_numba.rowwise import refusals
from credit_numba.rowwise.builder import Builder
from credit_numba.rowwise.graph import Level, Node

# The NumPy functions and methods that a tracer supports, by name. They build on it, so `trace` fills this.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
_METHODS = {name for name in dir(np.ndarray) if not name.startswith("_")}


def is_supported(dtype: np.dtype) -> bool:
    return dtype in FLOAT_DTYPES or (dtype.kind in "biu" and np.can_cast(dtype, INT64))


def _in_place(ufunc: np.ufunc) -> Any:
    """`x -= m` changes every name for a row, as in NumPy. Other values are immutable, as its scalars are."""

    def method(self: Tracer, other: Any) -> Any:
        return ufunc(self, other, out=(self,)) if self.shape else NotImplemented

    return method


def _refuses(reason: str) -> Any:
    def method(self: Tracer, *arguments: Any, **keywords: Any) -> Any:
        raise refusals.refusal(reason)

    return method


@dataclass(eq=False, repr=False)
class Tracer(np.lib.mixins.NDArrayOperatorsMixin):
    graph: Builder
    position: int
    was_cast: bool = False  # the user chose its dtype, so it is returned in that dtype
    argument: str | None = None  # the argument that it is, unchanged
    literal: int | None = None  # its value, if the function wrote it as a Python int
    gradient_of: str | None = None  # the argument whose shape it is summed to, if it is returned

    def at(self, position: int) -> Tracer:
        """Another value of the same Python type."""
        return Tracer(self.graph, position)

    @property
    def is_row(self) -> bool:
        return self.level == Level.ELEMENT

    @property
    def node(self) -> Node:
        return self.graph.nodes[self.position]

    @property
    def level(self) -> Level:
        return self.node.level

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.graph.width,) if self.level == Level.ELEMENT else ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.shape[0] if self.shape else 1

    def __repr__(self) -> str:
        return f"<{('scalar', 'per-row value', 'row')[self.level]} of {self.dtype}>"

    def __len__(self) -> int:
        if not self.shape:
            raise refusals.refusal("len() needs a row, and this is one value per row")
        return self.size

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if method == "reduce":
            reductions = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
            return call(reductions.get(ufunc.__name__, f"{ufunc.__name__}.reduce"), *operands, **keywords)
        if method != "__call__":
            raise refusals.unsupported(method)
        (target,) = keywords.pop("out", (None,))
        result = call(ufunc.__name__, *operands, **keywords)
        if target is None:
            return result
        if not isinstance(target, Tracer) or not target.shape:
            raise refusals.refusal("`out` can only be one of the function's own rows; use the returned value")
        if result.dtype in FLOAT_DTYPES and target.dtype not in FLOAT_DTYPES:
            raise refusals.refusal(f"a row of {target.dtype} cannot hold floats; write `x = x + y`")
        dtype = (
            result.dtype if target.dtype in FLOAT_DTYPES and result.dtype in FLOAT_DTYPES else target.dtype
        )
        # The caller's array is never written.
        target.position, target.argument = self.graph.spread(self.graph.cast(result.position, dtype)), None
        return target

    def __array_function__(
        self, function: Callable[..., Any], kinds: Any, arguments: Any, keywords: Any
    ) -> Any:
        return call(function.__name__, *arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name not in _METHODS:
            raise AttributeError(f"a traced row has no attribute {name!r}; it follows NumPy's array")
        if name not in FUNCTIONS:
            raise refusals.unsupported(name)
        return lambda *arguments, **keywords: call(name, self, *arguments, **keywords)

    def __getitem__(self, index: Any) -> Tracer:
        return call("getitem", self, index)

    def __round__(self, decimals: int | None = None) -> Tracer:
        return call("round", self, decimals or 0)

    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (np.divide, np.floor_divide, np.remainder))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __ipow__ = _in_place(np.power)
    __bool__ = _refuses(refusals.BRANCH)
    __float__ = __int__ = __index__ = _refuses(
        "this needs a Python number, but the value is known only when the kernel runs; use NumPy's "
        "functions, such as np.sqrt for math.sqrt, or take an int that shapes the code from a closure"
    )
    __iter__ = _refuses("a row function cannot loop over elements; use whole-row operations such as x.sum()")
    __setitem__ = _refuses("a row function cannot assign to elements; use np.where, with credit.columns(x)")
    __array__ = _refuses(
        "a row cannot become a real array here; use NumPy's ufuncs and reductions on it directly"
    )


def call(name: str, *arguments: Any, **keywords: Any) -> Any:
    if name not in FUNCTIONS:
        raise refusals.unsupported(name)
    if any([isinstance(value, Tracer) and value.dtype == FLOAT8 for value in arguments]):
        raise refusals.refusal("a float8 value can only be returned; cast to it last")
    try:
        inspect.signature(FUNCTIONS[name]).bind(*arguments, **keywords)
    except TypeError as error:
        raise refusals.refusal(f"`{name}` cannot take these arguments in a row function: {error}") from None
    return FUNCTIONS[name](*arguments, **keywords)


def lift(graph: Builder, value: Any) -> Tracer:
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
    number = value.item() if hasattr(value, "item") else value
    for kind, dtype in ((bool, BOOL), (int, INT64), (float, FLOAT64)):
        if isinstance(number, kind):
            too_large = kind is int and not -(2**63) <= number < 2**63
            literal = value if type(value) is int and not too_large else None
            return Tracer(graph, graph.constant(number, FLOAT64 if too_large else dtype), literal=literal)
    raise refusals.refusal(f"a row function computes with real numbers, not with {value!r}")


def lift_all(*values: Any) -> list[Tracer]:
    graph = next(value.graph for value in values if isinstance(value, Tracer))
    return [lift(graph, value) for value in values]


def copies(arguments: dict[str, Any]) -> dict[str, Any]:
    """Arguments that a body may update in place. One passed twice is still one array."""
    made = {id(value): replace(value) for value in arguments.values() if isinstance(value, Tracer)}
    return {name: made.get(id(value), value) for name, value in arguments.items()}


def on_copies(body: Callable[[dict[str, Any]], Any], arguments: dict[str, Any]) -> Any:
    """Call a row function from another. As from outside, it writes no argument and its results are new."""
    return map_leaves(
        lambda value: replace(value) if isinstance(value, Tracer) else value, body(copies(arguments))
    )
