"""The gradient of a row function, as the definition of another."""

from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.autodiff.origin import Origin
from credit_numba.rowwise.autodiff.reverse import pull_back
from credit_numba.rowwise.autodiff.unrolling import unrolled
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.arguments import Static
from credit_numba.rowwise.frontend.batch import Batch
from credit_numba.rowwise.frontend.definition import Definition, Taken
from credit_numba.rowwise.frontend.promotion import float_dtype, is_float
from credit_numba.rowwise.frontend.trace import results_of, trace
from credit_numba.rowwise.frontend.tracer import Tracer, copies, lift
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.elementwise import Variable


class Derivative:
    def __init__(self, base: Definition, origin: Origin) -> None:
        self._base, self._origin = base, origin
        self.name = f"{base.name}_{'with_grad' if origin.with_value else 'grad'}"
        self.signature, self.rules = origin.signature, base.rules

    def batch(self, arguments: Taken) -> Batch:
        origin = self._origin
        names = origin.upstream_names(arguments)
        own = {name: value for name, value in arguments.items() if name not in names}
        for name in origin.names:
            check_variable(name, own.get(name))
        batch = self._base.batch(own)
        results = trace(self._base.body, own, batch).results
        check_count(origin, len(names), len(results))
        for name, result in zip(names, results, strict=True):
            check_upstream(name, arguments[name], batch.shape_of(result.labels))
            if isinstance(arguments[name], Buffer):
                batch = batch.with_passive(name, arguments[name], result.labels)
        return batch

    def body(self, stand_ins: dict[str, Any], is_inlined: bool = False) -> Any:
        origin = self._origin
        graph = next(value.graph for value in stand_ins.values() if isinstance(value, Tracer))
        variables = {name: lift(graph, stand_ins[name]) for name in origin.names}
        if is_inlined:
            variables = {name: _fresh_variable(name, value) for name, value in variables.items()}
        # Copies, since `x -= m` changes a tracer.
        returned = self._base.body(copies(stand_ins | variables), is_inlined)
        returned = unrolled(graph, returned, list(variables.values()))
        results = results_of(graph, returned)
        if fixed := [] if is_inlined else sorted(graph.fixed_floats.intersection(origin.names)):
            raise ArgumentError(
                f"{self._base.name} takes {fixed[0]} as a Python number, which has no gradient; "
                "use NumPy's functions on it, or leave it out of wrt"
            )
        if is_inlined and any(result.node.op == "over_rows" for result in results):
            raise refusals.refusal(f'the body sees one row, so call {self.name} with reduction="none"')
        upstreams = [stand_ins[name] for name in origin.upstream_names(stand_ins)]
        check_count(origin, len(upstreams), len(results))
        if origin.keyword in stand_ins and upstreams[0] is None:
            if results[0].level == Level.ELEMENT:
                raise missing_upstream(origin)
            upstreams = [1.0]
        seeds = [
            (result, _as_arithmetic(_broadcast(lift(graph, upstream), result), result))
            for result, upstream in zip(results, upstreams, strict=True)
            if upstream is not None and is_float(result)
        ]
        gradients = pull_back(graph, seeds, list(variables.values()))
        finished = [
            _finished(gradient, variable, None if is_inlined else name)
            for gradient, (name, variable) in zip(gradients, variables.items(), strict=True)
        ]
        return origin.packed(returned, finished)


def check_variable(name: str, argument: Any) -> None:
    if isinstance(argument, float) or (isinstance(argument, Buffer) and argument.dtype in FLOAT_DTYPES):
        return
    if isinstance(argument, Static) and isinstance(argument.value, float):
        raise ArgumentError(
            f"{name} is {argument.value}, which the op compiles in; for its gradient, pass a 0-d array"
        )
    what = (
        f"an array of {argument.dtype}"
        if isinstance(argument, Buffer)
        else getattr(argument, "value", argument)
    )
    raise ArgumentTypeError(f"{name} is {what}, which has no gradient; pass floats, or leave it out of wrt")


def check_upstream(name: str, upstream: Any, shape: tuple[int, ...]) -> None:
    if isinstance(upstream, Static) and upstream.value is not None:
        raise ArgumentTypeError(f"{name} is {upstream.value!r}; pass an array, a number or None")
    if isinstance(upstream, Buffer) and not upstream.broadcasts_to(shape):
        raise ArgumentError(
            f"{name} has shape {upstream.shape}; give it one that broadcasts to its result's, {shape}"
        )


def missing_upstream(origin: Origin) -> ArgumentError:
    return ArgumentError(
        f"{origin.op.name} returns rows, so its gradient needs {origin.keyword}=, the gradient of those rows"
    )


def check_count(origin: Origin, upstreams: int, results: int) -> None:
    if upstreams != results:
        raise ArgumentError(
            f"{origin.op.name} has {results} result{'s' * (results > 1)}; give {origin.keyword} one entry "
            "for each, as a tuple if there are several, with None for any that has no gradient"
        )


def _fresh_variable(name: str, value: Tracer) -> Tracer:
    """A node of its own, so that other arguments made from the same value count as constants."""
    if not is_float(value):
        raise refusals.refusal(f"{name} is {value.dtype}, which has no gradient; pass floats")
    return value.at(value.graph.add(Variable(value.graph.fresh_number()), value.position))


def _broadcast(upstream: Any, result: Tracer) -> Any:
    return (
        np.broadcast_to(upstream, result.shape)
        if upstream.is_row and upstream.size != result.size
        else upstream
    )


def _as_arithmetic(value: Tracer, like: Tracer) -> Tracer:
    dtype: np.dtype = like.graph.arithmetic if like.level == Level.CALL else float_dtype([like])
    return Tracer(value.graph, value.graph.cast(value.position, dtype))


def _finished(gradient: Tracer, variable: Tracer, name: str | None) -> Tracer:
    graph, position = gradient.graph, _as_arithmetic(gradient, variable).position
    return Tracer(
        graph, graph.spread(position, variable.size) if variable.is_row else position, gradient_of=name
    )
