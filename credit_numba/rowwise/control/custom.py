"""`credit.custom_grad`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credit_numba.dispatch.differentiated import is_differentiated
from credit_numba.errors import ArgumentTypeError
from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.rowwise.control import captured
from credit_numba.rowwise.control.nesting import copied, flatten, shown, unflatten
from credit_numba.rowwise.control.paths import common_dtype, explore, explore_apart
from credit_numba.rowwise.decorator import rowwise
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.graph import Graph, current_graph
from credit_numba.rowwise.frontend.namespace import adapted
from credit_numba.rowwise.frontend.promotion import is_float
from credit_numba.rowwise.frontend.regions import set_aside
from credit_numba.rowwise.frontend.tracer import Tracer, lift
from credit_numba.rowwise.ir.template import Template
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.op import Op
from credit_numba.rowwise.primitives.custom import Custom, CustomResult, upstream_like
from credit_numba.rowwise.primitives.elementwise import Variable
from credit_numba.rowwise.runtime.op_impl import impl

_MISSING = "missing"


def custom_grad(function: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    """`function`, with the gradient that `backward(upstream, result, *arguments)` gives.

    Both see one row. `backward` returns a gradient for each argument, in order, or None for 0. The result
    is a row function if `function` is one, and otherwise a plain function to call in a body or to pass to
    `credit.rowwise`.
    """
    for name, given in (("function", function), ("backward", backward)):
        if not callable(given):
            raise ArgumentTypeError(f"{name} is {given!r}; pass a function")
    wrapper = functools.update_wrapper(functools.partial(_call, function, backward), function, updated=())
    if not isinstance(function, Op):
        return wrapper
    if (watched := impl(function).watched) is None or impl(function).origin is not None:
        raise ArgumentTypeError(
            f"function is the op {function.__name__}; call it in a function of your own, and pass that"
        )
    return rowwise(wrapper, per_row=tuple(watched.rules.per_row))


def _call(function: Any, backward: Any, /, *given: Any, **named: Any) -> Any:
    graph = current_graph()
    if graph is None:
        if any(map(is_differentiated, (*given, *named.values()))):
            raise ArgumentTypeError(
                "autograd sees a custom gradient only in a row function; pass this one to credit.rowwise"
            )
        return function(*given, **named)
    positional, keywords = _in_order(function, backward, given, named)
    leaves, structure = flatten((positional, keywords))
    slots = [slot for slot, leaf in enumerate(leaves) if isinstance(leaf, Tracer) and is_float(leaf)]
    arguments = [leaves[slot].renewed() for slot in slots]

    def with_variables() -> tuple[list[Tracer], Any]:
        variables = [_variable(each, each.position) for each in arguments]
        replaced = dict(zip(slots, variables, strict=True))
        return variables, unflatten([replaced.get(slot, leaf) for slot, leaf in enumerate(leaves)], structure)

    def forward() -> Any:
        own, own_keywords = copied(taken)
        return adapted(function)(*own, **own_keywords)

    variables, taken = with_variables()
    returned, packing = flatten(explore_apart(graph, function, forward))
    values = [_per_row(lift(graph, each)) for each in returned]
    closed = _closed_over(graph, values, variables)

    # Stand-ins for all that `backward` takes. It is traced now, so that it reads the values of this call.
    upstreams = [_variable(each, upstream_like(graph, each.position, each.position)) for each in values]
    results = [_variable(each, each.position) for each in values]
    variables, taken = with_variables()

    def pull() -> list[Any]:
        seeds = [each if is_float(value) else None for each, value in zip(upstreams, values, strict=True)]
        upstream, result, (own, own_keywords) = copied(
            (unflatten(seeds, packing), unflatten(results, packing), taken)
        )
        gradients = _called(backward, (upstream, result, *own), own_keywords)
        return _matched(graph, gradients, [*taken[0], *taken[1].values()])

    before = captured.contents(backward)
    with set_aside(graph, guard=None, is_conditional=True) as required:
        gradients = explore(graph, pull)
    if captured.contents(backward) != before:
        raise refusals.refusal("backward changes a value from outside itself; have it return the gradients")

    terms = [each for each in gradients if isinstance(each, Tracer)]
    template, read = Template.of(
        graph.nodes,
        [*(each.position for each in terms), *(at for at, _ in required)],
        [each.position for each in (*upstreams, *results, *variables)],
    )
    roots, name = iter(range(len(terms))), getattr(function, "__name__", "the function")
    missing = f"the backward of {name} returns too few gradients; return one for each argument, or None for 0"
    outside = (
        f"{name} reads a value that needs a gradient from outside itself, and its custom gradient covers "
        "only its arguments; pass that value as an argument, or through credit.stop_gradient"
    )
    custom = Custom(
        len(values),
        tuple(next(roots) if isinstance(each, Tracer) else None for each in gradients),
        (*(missing if each is _MISSING else None for each in gradients), *[outside] * len(closed)),
        tuple(message for _, message in required),
        template,
    )
    whole = graph.add(custom, *[each.position for each in (*values, *arguments)], *closed, *read)
    return unflatten(
        [
            _like(each, graph.add(CustomResult(number), whole, each.position))
            for number, each in enumerate(values)
        ],
        packing,
    )


def _in_order(function: Any, backward: Any, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments by position where they can be, and with their defaults if `backward` takes those."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # it is written in C
        return given, named
    bound = signature.bind(*given, **named)
    passed = bound.args, bound.kwargs
    bound.apply_defaults()
    return (bound.args, bound.kwargs) if _takes(backward, (0, 0, *bound.args), bound.kwargs) else passed


def _takes(function: Any, given: Sequence[Any], named: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*given, **named)
    except TypeError:
        return False
    return True


def _called(backward: Any, given: Sequence[Any], named: dict[str, Any]) -> Any:
    if not _takes(backward, given, named):
        raise refusals.refusal(
            f"backward takes {inspect.signature(backward)}; give it the upstream gradient, the result, "
            f"and then the function's {len(given) + len(named) - 2} arguments"
        )
    return adapted(backward)(*given, **named)


def _like(value: Tracer, position: int) -> Tracer:
    result = value.at(position)
    result.was_cast = value.was_cast and result.dtype == value.dtype
    return result


def _variable(like: Tracer, position: int) -> Tracer:
    return _like(like, like.graph.add(Variable(like.graph.fresh_number()), position))


def _per_row(value: Tracer) -> Tracer:
    """The host computes scalars, and knows no custom gradients."""
    if value.level > Level.CALL:
        return value.renewed()
    return value.at(value.graph.per_row(value.graph.cast(value.position, common_dtype(value))))


def _closed_over(graph: Graph, values: Sequence[Tracer], variables: Sequence[Tracer]) -> list[int]:
    """The floats that the results use, and that came through no argument."""
    _, others = Template.of(graph.nodes, *[[each.position for each in part] for part in (values, variables)])
    return [at for at in others if graph.nodes[at].dtype in FLOAT_DTYPES and graph.nodes[at].op != "constant"]


def _matched(graph: Graph, returned: Any, arguments: Sequence[Any]) -> list[Any]:
    """For each traced float among the arguments: its gradient, None or `_MISSING`."""
    is_one = not isinstance(returned, tuple | list) or (
        len(arguments) == 1
        and isinstance(arguments[0], tuple | list)
        and len(returned) == len(arguments[0]) > 1
    )
    gradients = [returned] if is_one else list(returned)
    if len(gradients) > len(arguments):
        raise refusals.refusal(
            f"backward returns {len(gradients)} gradients for {len(arguments)} arguments; return one for each"
        )
    gradients += [_MISSING] * (len(arguments) - len(gradients))
    return [term for pair in zip(gradients, arguments, strict=True) for term in _terms(graph, *pair)]


def _terms(graph: Graph, gradient: Any, argument: Any) -> list[Any]:
    floats = [leaf for leaf in flatten(argument)[0] if isinstance(leaf, Tracer) and is_float(leaf)]
    if not floats or gradient is None or gradient is _MISSING:
        return [gradient] * len(floats)
    if isinstance(argument, dict) and isinstance(gradient, dict) and gradient.keys() == argument.keys():
        keys = sorted(argument, key=repr)
        return [term for key in keys for term in _terms(graph, gradient[key], argument[key])]
    if (
        isinstance(argument, tuple | list)
        and isinstance(gradient, tuple | list)
        and len(gradient) == len(argument)
    ):
        return [term for pair in zip(gradient, argument, strict=True) for term in _terms(graph, *pair)]
    if isinstance(argument, Tracer) and not isinstance(gradient, tuple | dict):
        term: Any = lift(graph, gradient)
        if not term.is_row or (argument.is_row and _broadcasts(term.shape, argument.shape)):
            term = np.broadcast_to(term, argument.shape) if term.is_row else term
            dtype = term.dtype if is_float(term) and term.level > Level.CALL else graph.arithmetic
            return [Tracer(graph, graph.cast(term.position, dtype))]
    raise refusals.refusal(
        f"backward returns {shown(gradient)} for an argument that is {shown(argument)}; give each gradient "
        "its argument's shape, summing over the axes that the argument lacks"
    )


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(length in (1, wanted) for length, wanted in pairs)
