"""The way in for a call on JAX's tracers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credit_numba.dispatch.libraries import library_of
from credit_numba.errors import ArgumentError, ArgumentTypeError, CreditError
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64
from credit_numba.jax import primitives
from credit_numba.jax.calls import is_array, stand_ins
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.frontend.arguments import take
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.schedule import Schedule, checked


def call(op: OpImpl, arguments: Arguments, schedule: Schedule | None, out: Any) -> Any:
    if out is not None:
        raise ArgumentError(f"{op.name} was given out=, but JAX is tracing it; drop out=, and use the result")
    arguments = {name: _as_jax(name, value) for name, value in arguments.items()}
    numbers = [name for name, value in arguments.items() if _is_traced_number(value)]
    floats = [
        value.dtype
        for name, value in arguments.items()
        if is_array(value) and name not in numbers and jnp.issubdtype(value.dtype, jnp.floating)
    ]
    if floats and FLOAT64 not in floats:  # a Python float does not widen the arithmetic, traced or not
        arguments |= {
            name: arguments[name].astype(FLOAT32) for name in numbers if arguments[name].dtype == FLOAT64
        }
    try:
        layout = op.layout(stand_ins(arguments))
    except CreditError as error:
        if numbers:
            error.add_note(
                f"JAX traces {', '.join(numbers)}, which makes a number a 0-d array. To keep it a number, "
                "name it in jax.jit's static_argnames."
            )
        raise
    if schedule is not None:
        op.schedule(stand_ins(arguments), checked(schedule))
    return layout.pack(primitives.JAX.apply(op, arguments, schedule))


def _is_traced_number(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer) and not value.shape and jax.typeof(value).weak_type


def _as_jax(name: str, value: Any) -> Any:
    """Arrays on the host become constants of the traced function."""
    if isinstance(value, jax.Array | jax.core.Tracer):
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended):
            raise ArgumentTypeError(
                f"{name} has dtype {value.dtype}; for a seed, pass jax.random.bits(key), which is an integer"
            )
        if not all(isinstance(length, int) for length in value.shape):
            raise ArgumentTypeError(f"{name} has the symbolic shape {value.shape}; trace it with fixed sizes")
        return value
    if not (isinstance(value, list | tuple) or library_of(value)):
        return value
    if not isinstance(buffer := take(name, value), Buffer):
        return value
    if buffer.device is not None:
        raise ArgumentTypeError(
            f"{name} is another library's GPU array, in a call that JAX is tracing; "
            f"pass jax.numpy.from_dlpack({name})"
        )
    return jnp.asarray(np.array(buffer.as_numpy()))
