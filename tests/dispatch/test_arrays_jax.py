"""JAX's arrays, on its CPU and on its GPU."""

import os

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError
from tests.support.compare import BFLOAT16
from tests.support.pipelined import mlp_case

# Or it would take three quarters of the GPU from the other tests.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")

X = np.arange(24, dtype=np.float32).reshape(3, 8) % 5
centre = credit.rowwise(lambda x: x - x.min())


@credit.jit
def late_copy(x, y, sleeps):
    for _ in range(sleeps):
        cuda.nanosleep(10**6)
    y[cuda.grid(1)] = x[cuda.grid(1)]


@pytest.fixture
def put(backend):
    device = jax.devices("gpu" if backend == "gpu" else "cpu")[0]
    return lambda array: jax.device_put(array, device)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
def test_the_same_kind_comes_out(put, dtype):
    result = centre(x := put((X + 1).astype(dtype)))
    assert isinstance(result, jax.Array)
    assert (result.dtype, result.device) == (dtype, x.device)
    assert ((result + 1).tolist(), x.tolist()) == ((X + 1).tolist(), (X + 1).tolist())
    assert centre(x[:0]).shape == (0, 8)


def test_each_result_has_its_own_memory(put):
    rows = [centre(put(scale * X)) for scale in (1, 2)]
    assert [each.tolist() for each in rows] == [X.tolist(), (2 * X).tolist()]
    target = np.array([0, 1, 2], np.int32)
    losses = [ops.cross_entropy(put(scale * X), put(target)) for scale in (1, 2)]
    assert all(isinstance(loss, jax.Array) for loss in losses)
    np.testing.assert_allclose(losses, [ops.cross_entropy(scale * X, target) for scale in (1, 2)], rtol=1e-6)


def test_gradients(put):
    scale = credit.rowwise(lambda x, weight: x * weight)
    dx, dweight = credit.grad(scale, ["x", "weight"])(put(X), X[0], upstream=put(X))
    assert isinstance(dweight, jax.Array)
    assert (dx.tolist(), dweight.tolist()) == ((X * X[0]).tolist(), (X * X).sum(0).tolist())


def test_a_result_of_64_bits_is_not_narrowed(put):
    result = credit.rowwise(lambda x: x.astype(np.float64))(put(X))
    assert isinstance(result, jax.Array)
    assert (result.dtype, result.tolist()) == (np.float64, X.tolist())


def test_pipelined_ops(put):
    case = mlp_case(5, 16, 24, dtype=BFLOAT16)
    result = ops.mlp(*map(put, case.arrays))
    assert isinstance(result, jax.Array)
    case.check(np.asarray(result))


def test_its_arrays_are_read_and_never_written(put):
    x, y = put(X[0]), np.zeros(8, np.float32)
    late_copy[1, 8](x, y, 0)
    assert y.tolist() == X[0].tolist()
    with pytest.raises(ArgumentError, match="out is read-only or immutable"):
        centre(x, out=x)
    with pytest.raises(credit.CreditError, match="to y, which is read-only"):
        late_copy[1, 8](y + 1, x, 0)
    assert (x + 0).tolist() == X[0].tolist()


def test_arrays_with_no_elements_to_read(put):
    for transform in (jax.jit, jax.vmap):
        with pytest.raises(ArgumentTypeError, match="x is being traced by JAX"):
            transform(lambda x: late_copy[1, 8](x, np.zeros(8, np.float32), 0))(put(X))
    (x := put(X)).delete()
    with pytest.raises(ArgumentTypeError, match="x has been deleted or donated"):
        centre(x)


def test_a_constant_inside_jit(put):
    x = put(X + 1)
    assert jax.jit(lambda y: y + centre(x))(x).tolist() == (2 * X + 1).tolist()


@pytest.mark.gpu
def test_a_call_follows_the_work_that_makes_its_argument():
    @jax.jit
    def slowly(x, identity):
        for _ in range(20):
            x = jax.numpy.abs(x @ identity)  # exact, even in TF32
        return x

    identity = jax.numpy.eye(8192)
    for spread in (1, 2, 3):  # the first compiles
        result = centre(slowly(1 + spread * identity, identity))
        assert (result == spread * identity).all()


@pytest.mark.gpu
def test_an_argument_can_be_dropped_or_donated_on_return():
    y, stream = cuda.device_array(256, np.float32), cuda.stream()
    negate = jax.jit(lambda x: -x, donate_argnums=0)
    for value in (1, 2, 3):  # the first compiles
        x = jax.numpy.full(256, value, np.float32)
        late_copy[1, 256, stream](x, y, 200)
        negate(x).block_until_ready()
        stream.synchronize()
        assert set(y.copy_to_host()) == {value}
