"""JAX's transformations on its CPU. The rule for `vmap` is PyTorch's too, and has most of its tests there."""

import os
import subprocess
import sys

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError, RowFunctionError

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402

from tests.jax_integration import support  # noqa: E402
from tests.jax_integration.support import assert_near, in_float64, normal, scalar  # noqa: E402

X, WEIGHT, TARGET = normal(2, 3, 8), normal(8), np.arange(6, dtype=np.int32).reshape(2, 3)
BOTH = (0, 1)


def scanned(function):
    return lambda x, weight: jax.lax.scan(
        lambda y, _: (jax.checkpoint(function)(y, weight), None), x, length=2
    )[0]


TRANSFORMS = {
    "jit": jax.jit,
    "value_and_grad, outside jit": lambda f: jax.value_and_grad(scalar(f), BOTH),
    "scan and checkpoint": lambda f: jax.jit(jax.grad(scalar(scanned(f)), BOTH)),
    "for each sample": lambda f: jax.jit(jax.vmap(jax.grad(scalar(f), BOTH), (1, None))),
    "grad of nested vmaps": lambda f: jax.jit(
        jax.grad(scalar(lambda x, w: jax.vmap(jax.vmap(f, (1, None)), (None, 0))(x, w * x[0])), BOTH)
    ),
    "grad of grad": lambda f: jax.jit(jax.grad(scalar(jax.grad(scalar(f), 1)), BOTH)),
    "hessian": lambda f: jax.jit(jax.hessian(scalar(f), 1)),
    "reverse over forward": lambda f: jax.jit(jax.jacrev(jax.jacfwd(f, 1))),
    "transposed jacfwd": lambda f: jax.jit(
        lambda x, w: jax.linear_transpose(jax.vmap(jax.linearize(lambda x: f(x, w), x)[1]), x[None])(
            x[None] ** 2
        )
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_norm_under(transform):
    assert_near(transform(ops.rms_norm)(X, WEIGHT), in_float64(transform(support.rms_norm), X, WEIGHT))


def test_a_reduced_loss_for_each_sample_is_one_call_each_way():
    def transform(loss):
        return jax.jit(jax.vmap(jax.value_and_grad(loss)))

    expected = in_float64(transform(support.cross_entropy), X, TARGET)
    assert_near(transform(ops.cross_entropy)(X, TARGET), expected)
    assert_near(jax.jit(jax.vmap(ops.cross_entropy_with_grad))(X, TARGET), expected)
    program = str(jax.make_jaxpr(transform(ops.cross_entropy))(X, TARGET))
    assert program.count("credit_rowwise") == 2 and "scan" not in program


def test_group_norm_with_a_weight_for_each_sample():
    def transform(norm):
        return jax.jit(jax.vmap(jax.grad(scalar(lambda x, weight: norm(x, 2, weight)), BOTH)))

    given = normal(3, 2, 4, 5), normal(3, 4)
    assert_near(transform(ops.group_norm)(*given), in_float64(transform(support.group_norm), *given))


def test_random_numbers_take_a_loop_that_has_a_gradient():
    noisy = credit.rowwise(lambda x, seed: x * credit.default_rng(seed).random(len(x)))
    seeds = np.array([3, 4], np.uint32)
    gradient = jax.jit(jax.grad(lambda x, seeds: jax.vmap(noisy)(x, seeds).sum()))(X, seeds)
    assert gradient.tolist() == [noisy(np.ones((3, 8), np.float32), int(seed)).tolist() for seed in seeds]
    with pytest.raises(ArgumentTypeError, match=r"seed has dtype key.*jax\.random\.bits"):
        jax.jit(noisy)(X, jax.random.key(0))


@pytest.mark.parametrize("x64", [False, True])
def test_a_traced_number_has_a_gradient_and_widens_nothing(x64):
    total = credit.rowwise(lambda x, gain: (x * gain).sum())
    with jax.enable_x64(x64):
        value, gradient = jax.jit(jax.value_and_grad(lambda gain: total(X[0, 0], gain)))(2.0)
    assert value.dtype == np.float32
    np.testing.assert_allclose([value / 2, gradient], X[0, 0].sum(), rtol=1e-6)


@pytest.mark.parametrize("x64", [False, True])
def test_results_of_64_bits_follow_jax(x64):
    wide = credit.rowwise(lambda x: (x.argmax(), x.astype(np.float64)))
    with jax.enable_x64(x64):
        for transform in (jax.jit, jax.vmap):
            column, row = transform(wide)(X)
            assert (column.dtype.itemsize, row.dtype.itemsize) == (8 if x64 else 4,) * 2
            assert (column.tolist(), row.tolist()) == (X.argmax(-1).tolist(), X.tolist())
        assert jax.grad(lambda x: wide(x)[1].sum())(X).tolist() == np.ones_like(X).tolist()


def test_selection_and_sampling():
    def step(x, temperature, seed):
        return ops.sample(x, temperature, 5, 0.9, seed=seed), ops.filter_logits(x, temperature, 5, 0.9)

    given = X, np.float32(0.7), TARGET
    for actual, expected in zip(jax.jit(step)(*given), step(*given), strict=True):
        np.testing.assert_array_equal(actual, expected)
    gradient = jax.jit(jax.vmap(jax.grad(lambda x: ops.topk(x, 3).values.sum())))(X)
    np.testing.assert_array_equal(gradient, jax.grad(lambda x: jax.lax.top_k(x, 3)[0].sum())(X))


def test_narrow_floats():
    def quantized(x):
        values, scale = ops.quantize_rows(x, "float8_e4m3fn")
        return scale.sum(), values

    x = X.astype(jnp.bfloat16)
    gradient, values = jax.jit(jax.grad(quantized, has_aux=True))(x)
    assert (gradient.dtype, values.dtype) == (jnp.bfloat16, jnp.float8_e4m3fn)
    assert values.tolist() == ops.quantize_rows(x, "float8_e4m3fn")[0].tolist()
    assert_near(gradient, in_float64(jax.grad(lambda x: abs(x).max(-1).sum() / 448), x))


def test_a_compiled_function_keeps_the_outside_values_that_it_was_traced_with():
    gain = [2.0]
    amplified = credit.rowwise(lambda x: x * gain[0])
    compiled = jax.jit(jax.grad(lambda x: amplified(x).sum())).lower(WEIGHT).compile()
    gain[0] = 3.0
    assert set(compiled(WEIGHT).tolist()) == {2}
    assert set(jax.jit(jax.grad(lambda x: amplified(x).sum()))(WEIGHT).tolist()) == {3}


def test_equal_numbers_that_differ_are_other_calls():
    divided = credit.rowwise(lambda x, y: 1 / (x * y))
    assert jax.jit(lambda x: [divided(x, zero)[0] for zero in (0.0, -0.0)])(np.ones(2)) == [np.inf, -np.inf]


def test_empty_batches():
    gradients = jax.jit(jax.grad(scalar(ops.rms_norm), BOTH))(X[:0], WEIGHT)
    assert (gradients[0].shape, gradients[1].tolist()) == ((0, 3, 8), [0] * 8)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: ops.rms_norm(x, x[0, 0, :3]), ArgumentError, r"weight has shape \(3,\)"),
        (lambda x: ops.rms_norm(x, eps=1e-60), ArgumentError, "eps is outside the range of float32"),
        (lambda x: credit.rowwise(lambda x, k: x[k])(x, 8), ArgumentError, "k holds 8"),
        (lambda x: ops.softmax(x, out=x), ArgumentError, "drop out="),
        (lambda x: ops.softmax(x, schedule=credit.Schedule(threads=33)), ArgumentError, "threads"),
        (lambda x: jax.jit(ops.softmax)(x, 0), ArgumentTypeError, "(?s)axis.*static_argnames"),
        (lambda x: ops.softmax(x.astype(jnp.complex64)), ArgumentTypeError, "x has dtype complex64"),
        (lambda x: credit.rowwise(lambda y: y * x[0, 0])(x), RowFunctionError, "pass it as an argument"),
        (credit.rowwise(lambda x: jnp.exp(x)), RowFunctionError, r"test_transforms.py.*use NumPy's"),
    ],
)
def test_errors_come_before_anything_runs(function, error, message):
    with pytest.raises(error, match=message):
        jax.jit(function).lower(X)


def test_symbolic_shapes_are_refused():
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 8"), np.float32)
    with pytest.raises(ArgumentTypeError, match="x has the symbolic shape"):
        jax.eval_shape(ops.softmax, rows)


def test_a_gradient_is_never_dropped():
    with pytest.raises(RowFunctionError, match="a JAX tracer from outside would get no gradient"):
        jax.grad(lambda gain: credit.rowwise(lambda x: x * gain)(jnp.ones(4)).sum())(2.0)
    reversed_ = credit.custom_grad(lambda x: x * 1, lambda upstream, result, x: -upstream)
    with pytest.raises(ArgumentTypeError, match=r"pass this one to credit\.rowwise"):
        jax.grad(reversed_)(2.0)
    assert jax.grad(lambda x: credit.rowwise(reversed_)(x).sum())(jnp.ones(2)).tolist() == [-1, -1]


ON_TWO_DEVICES = """
import jax, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from credit_numba import ops
from tests.jax_integration.support import *

x, weight = normal(4, 8), normal(8)
expected = in_float64(jax.grad(scalar(rms_norm), (0, 1)), x, weight)
for kind in (AxisType.Auto, AxisType.Explicit):
    with jax.set_mesh(mesh := jax.make_mesh((2,), ("rows",), (kind,))):
        sharded = jax.device_put(x, NamedSharding(mesh, P("rows")))
        by_shard = jax.shard_map(ops.rms_norm, in_specs=(P("rows"), P()), out_specs=P("rows"))
        for norm in (ops.rms_norm, by_shard):
            assert_near(jax.jit(jax.grad(scalar(norm), (0, 1)))(sharded, weight), expected)
"""


def test_sharded_arrays():
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], env=os.environ | settings, check=True, timeout=200)
