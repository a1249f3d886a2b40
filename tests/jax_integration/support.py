"""Inputs, and the ops in JAX's own words."""

import jax
import jax.numpy as jnp
import numpy as np


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def rms_norm(x, weight, eps=1e-6):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def cross_entropy(logits, target):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), target[..., None], -1).mean()


def group_norm(x, groups, weight):
    rows = jax.nn.standardize(x.reshape(len(x), groups, -1), epsilon=1e-5)
    return rows.reshape(x.shape) * weight[:, None]


def scalar(function):
    return lambda *given: jnp.sin(function(*given)).sum()


def in_float64(function, *arrays):
    """On the CPU, as NumPy's arrays."""
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        arrays = [np.asarray(each) for each in arrays]
        wide = [
            each.astype(np.float64) if jnp.issubdtype(each.dtype, jnp.floating) else each for each in arrays
        ]
        return jax.tree.map(np.asarray, jax.jit(function)(*wide))


def assert_near(actual, expected):
    """Within float32's error, or one rounding of a half-precision result, of the largest element."""
    for result, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert result.shape == wanted.shape
        tolerance = max(2e-5, float(jnp.finfo(result.dtype).eps)) * np.abs(wanted).max()
        np.testing.assert_allclose(np.asarray(result).astype(np.float64), wanted, rtol=0, atol=tolerance)
