"""Two JAX primitives serve all row ops: a call, and the linear map from its tangents to its results'."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from credit_numba.jax import calls, execution
from credit_numba.jax.calls import StaticCall
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.transforms.batching import batched
from credit_numba.rowwise.transforms.derivatives import has_gradient, pull_back, push_forward
from credit_numba.rowwise.transforms.samples import Samples

# Its operands are the call's arrays.
_call_p = Primitive("credit_rowwise")
# Its operands are the call's arrays, and then the tangents of those in `wrt`. Reverse mode transposes it into
# one call of the gradient op, so only forward mode ever traces a second derivative.
_tangent_p = Primitive("credit_rowwise_tangent")
_call_p.multiple_results = _tangent_p.multiple_results = True


class _Jax:
    stand_ins = staticmethod(calls.stand_ins)
    broadcast = staticmethod(jnp.broadcast_to)
    permute = staticmethod(jnp.transpose)

    def apply(self, op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> Sequence[Any]:
        call = StaticCall(op, arguments, schedule)
        return _call_p.bind(*_varying_alike([_whole(arguments[name]) for name in call.names]), call=call)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype, beside: Arguments) -> Any:
        return jnp.zeros(shape, jax.dtypes.canonicalize_dtype(dtype))

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        return array.astype(jax.dtypes.canonicalize_dtype(dtype))

    def loop(self, function: Callable[[Arguments], Sequence[Any]], arrays: Arguments) -> Sequence[Any]:
        return jax.lax.map(function, arrays)


JAX: Any = _Jax()


def _whole(array: Any) -> Any:
    """XLA gathers a sharded array for a call. On a mesh with explicit axes, the types must say so."""
    sharding = jax.typeof(array).sharding
    return jax.sharding.reshard(array, sharding.update(spec=PartitionSpec())) if any(sharding.spec) else array


def _varying_alike(arrays: list[Any]) -> list[Any]:
    """Inside `shard_map`, this is what sums a replicated parameter's gradient over the devices."""
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    missing = [tuple(sorted(frozenset().union(*varying) - each)) for each in varying]
    return [
        jax.lax.pcast(array, axes, to="varying") if axes else array
        for array, axes in zip(arrays, missing, strict=True)
    ]


def _result_types(*operands: Any, call: StaticCall) -> list[Any]:
    layout, like = call.layout(operands), operands[0]
    whole = like.sharding.update(spec=PartitionSpec())
    return [
        like.update(shape=shape, dtype=jax.dtypes.canonicalize_dtype(dtype), weak_type=False, sharding=whole)
        for shape, (_, dtype) in zip(layout.shapes, layout.results, strict=True)
    ]


@functools.partial(jax.jit, static_argnames="call")
def _compiled(*arrays: Any, call: StaticCall) -> Sequence[Any]:
    return _call_p.bind(*arrays, call=call)


def _evaluate(*arrays: Any, call: StaticCall) -> Sequence[Any]:
    """Outside `jit`. On the CPU a direct call compiles nothing, and raises its own errors."""
    arrays = tuple(map(jnp.asarray, arrays))
    devices = {device for array in arrays for device in array.devices()}
    if len(devices) == 1 and devices.pop().platform == "cpu":
        results = call.op.run(call.arguments(arrays), call.schedule)
        return [JAX.cast(jnp.asarray(result), result.dtype) for result in results]
    with jax.disable_jit(False):
        return _compiled(*arrays, call=call)


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, call: StaticCall) -> tuple[Any, list[int]]:
    mapped = {
        name: jnp.moveaxis(array, axis, 0)
        for name, array, axis in zip(call.names, arrays, axes, strict=True)
        if axis is not None
    }
    size, arguments = len(next(iter(mapped.values()))), call.arguments(arrays) | mapped
    results = batched(Samples(JAX, call.op, arguments, call.schedule, tuple(mapped), size))
    return results, [0] * len(results)


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, call: StaticCall) -> tuple[Any, list[Any]]:
    results = _call_p.bind(*arrays, call=call)
    given = {
        name: tangent
        for name, tangent in zip(call.names, tangents, strict=True)
        if not isinstance(tangent, ad.Zero) and has_gradient(tangent.dtype)
    }
    is_live = [bool(given) and has_gradient(result.dtype) for result in results]
    live = iter(
        _tangent_p.bind(*arrays, *given.values(), call=call, wrt=tuple(given)) if any(is_live) else ()
    )
    return results, [
        next(live) if flag else ad.Zero(jax.typeof(result).to_tangent_aval())
        for result, flag in zip(results, is_live, strict=True)
    ]


def _transpose(cotangents: Sequence[Any], *arrays: Any, call: StaticCall) -> list[Any]:
    """For a call that is linear in its undefined operands, as forward mode's is. Any point will do."""
    wrt = tuple(name for name, each in zip(call.names, arrays, strict=True) if ad.is_undefined_primal(each))
    point = [ad.zeros_like_aval(each.aval) if ad.is_undefined_primal(each) else each for each in arrays]
    found = pull_back(JAX, call.op, call.arguments(point), call.schedule, wrt, [*map(_or_none, cotangents)])
    return [found.get(name) for name in call.names]


def _or_none(cotangent: Any) -> Any:
    return None if isinstance(cotangent, ad.Zero) else cotangent


def _tangent_types(*operands: Any, call: StaticCall, wrt: tuple[str, ...]) -> list[Any]:
    return [each for each in _result_types(*operands[: -len(wrt)], call=call) if has_gradient(each.dtype)]


def _tangents(*operands: Any, call: StaticCall, wrt: tuple[str, ...]) -> list[Any]:
    arguments = call.arguments(operands[: -len(wrt)])
    given = dict(zip(wrt, operands[-len(wrt) :], strict=True))
    return [each for each in push_forward(JAX, call.op, arguments, call.schedule, given) if each is not None]


def _batch_tangents(
    operands: Sequence[Any], axes: Sequence[int | None], **named: Any
) -> tuple[Any, list[int]]:
    results = jax.vmap(functools.partial(_tangents, **named), tuple(axes))(*operands)
    return results, [0] * len(results)


def _jvp_of_tangents(operands: Sequence[Any], tangents: Sequence[Any], **named: Any) -> Any:
    live = [at for at, each in enumerate(tangents) if not isinstance(each, ad.Zero)]

    def of_live(*values: Any) -> list[Any]:
        return _tangents(
            *(dict(enumerate(operands)) | dict(zip(live, values, strict=True))).values(), **named
        )

    return jax.jvp(of_live, [operands[at] for at in live], [tangents[at] for at in live])


def _transpose_tangents(
    cotangents: Sequence[Any], *operands: Any, call: StaticCall, wrt: tuple[str, ...]
) -> list[Any]:
    arrays, remaining = operands[: -len(wrt)], iter(cotangents)
    upstreams = [
        _or_none(next(remaining)) if has_gradient(dtype) else None for _, dtype in call.layout(arrays).results
    ]
    tangents = zip(wrt, operands[-len(wrt) :], strict=True)
    needed = tuple(name for name, tangent in tangents if ad.is_undefined_primal(tangent))
    found = pull_back(JAX, call.op, call.arguments(arrays), call.schedule, needed, upstreams)
    return [*[None] * len(arrays), *map(found.get, wrt)]


_call_p.def_impl(_evaluate)
_call_p.def_abstract_eval(_result_types)
mlir.register_lowering(_call_p, mlir.lower_fun(execution.on_cpu), platform="cpu")
mlir.register_lowering(_call_p, mlir.lower_fun(execution.on_gpu), platform="cuda")
batching.primitive_batchers[_call_p] = _batch
ad.primitive_jvps[_call_p] = _jvp
ad.primitive_transposes[_call_p] = _transpose

_tangent_p.def_impl(_tangents)
_tangent_p.def_abstract_eval(_tangent_types)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_tangents))
batching.primitive_batchers[_tangent_p] = _batch_tangents
ad.primitive_jvps[_tangent_p] = _jvp_of_tangents
ad.primitive_transposes[_tangent_p] = _transpose_tangents
