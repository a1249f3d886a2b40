"""Hands calls that JAX is tracing to `credit_numba.jax`."""

from typing import Any

from credit_numba.dispatch.libraries import loaded_type


def among(arguments: dict[str, Any]) -> bool:
    tracer = loaded_type("jax.core", "Tracer")
    return any([isinstance(value, tracer) for value in arguments.values()])


def call(op: Any, arguments: dict[str, Any], schedule: Any, out: Any) -> Any:
    from credit_numba.jax import entry  # late, since it imports JAX

    return entry.call(op, arguments, schedule, out)
