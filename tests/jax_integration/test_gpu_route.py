"""What a call does inside XLA's program on a GPU. Without one, XLA's CPU takes the same route."""

import gc
import weakref

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch import placement
from credit_numba.dispatch.deferred import Deferred
from credit_numba.errors import DeviceError
from credit_numba.kernel.buffer import Buffer
from tests.support.fake_driver import BLOCKING, fake  # noqa: F401

# ruff: noqa: F811
jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402
from jax.interpreters import mlir  # noqa: E402

from credit_numba.jax import execution, primitives  # noqa: E402
from tests.jax_integration import support  # noqa: E402
from tests.jax_integration.support import assert_near, in_float64, normal, scalar  # noqa: E402


def step(rms_norm, cross_entropy):
    """Its calls need scratch: for a count of labels, for the loss's terms, and for sums down the columns."""
    return jax.value_and_grad(lambda x, weight, target: cross_entropy(rms_norm(x, weight), target), (0, 1))


def arrays(rows, width, dtype=np.float32):
    return normal(rows, width, dtype=dtype), normal(width), np.arange(rows, dtype=np.int32) % width


@pytest.fixture
def place(monkeypatch):
    """The device and stream that XLA is to report."""

    def lower_with(function):
        mlir.register_lowering(primitives._call_p, mlir.lower_fun(function), platform="cpu")
        jax.clear_caches()

    reported = {"device": 0, "stream": None}
    monkeypatch.setattr(execution, "default_device", lambda: 0)
    monkeypatch.setattr(execution, "device_of", lambda buffer: reported["device"])
    monkeypatch.setattr(execution, "stream_of", lambda context: reported["stream"])
    lower_with(execution.on_gpu)
    yield reported
    lower_with(execution.on_cpu)


@pytest.fixture
def simulated(place, monkeypatch):
    placed = placement._placed

    def at_address(leaf, value):
        return leaf._replace(pointer=value) if isinstance(leaf, Buffer) else placed(leaf, value)

    monkeypatch.setattr(placement, "_placed", at_address)
    with credit.simulate():
        yield


def test_the_kernels_fill_xlas_buffers(simulated):
    given = arrays(3, 16)
    actual = jax.jit(step(ops.rms_norm, ops.cross_entropy))(*given)
    assert_near(actual, in_float64(step(support.rms_norm, support.cross_entropy), *given))


def test_a_run_only_launches_on_xlas_stream(fake, place):
    given = [jnp.asarray(each) for each in arrays(64, 256, jnp.bfloat16)]
    compiled = jax.jit(step(ops.rms_norm, ops.cross_entropy)).lower(*given).compile()
    assert fake.loads and not fake.launches
    place["stream"] = fake.stream()
    fake.forget()
    _, gradients = jax.block_until_ready(compiled(*given))
    assert not BLOCKING.intersection(fake.calls) and not fake.live
    assert {launch.stream for launch in fake.launches} == {place["stream"]}
    pointers = {pointer for launch in fake.launches for pointer in launch.pointers}
    assert {array.unsafe_buffer_pointer() for array in (*given, *gradients)} <= pointers


def test_a_program_that_runs_on_another_gpu(fake, place):
    place |= {"device": 1, "stream": fake.stream(1)}
    jax.jit(ops.softmax)(normal(4, 64)).block_until_ready()
    assert [(launch.device, launch.stream) for launch in fake.launches] == [(1, place["stream"])]


def test_a_program_for_cuda_hands_over_device_buffers(fake, place):
    traced = jax.jit(lambda x: ops.quantize_rows(x, "float8_e4m3fn")).trace(normal(4, 64))
    assert "@xla_buffer_python_gpu_callback" in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_a_program_keeps_no_array(fake, place):
    place["stream"], softmax = 0, jax.jit(ops.softmax)
    softmax(x := jnp.ones((4, 64))).block_until_ready()
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


def test_a_misaligned_buffer_is_refused():
    with pytest.raises(DeviceError, match="not aligned to 16 bytes"):
        Deferred(0).launch([256, 260], 0)


def on_gpu(given):
    return jax.device_put(given, jax.devices("gpu")[0])


@pytest.mark.gpu
@pytest.mark.parametrize("transform", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_a_step_on_the_gpu(transform):
    given = arrays(96, 32768)
    actual = transform(step(ops.rms_norm, ops.cross_entropy))(*on_gpu(given))
    assert actual[0].device.platform != "cpu"
    assert_near(actual, in_float64(step(support.rms_norm, support.cross_entropy), *given))


@pytest.mark.gpu
def test_gradients_for_each_sample_inside_a_scan_on_the_gpu():
    def transform(norm):
        each = jax.vmap(jax.grad(scalar(norm), 1), (0, None))
        return lambda x, weight: jax.lax.map(lambda batch: each(batch, weight), x)

    given = normal(3, 4, 5, 512), normal(512)
    assert_near(
        jax.jit(transform(ops.rms_norm))(*on_gpu(given)), in_float64(transform(support.rms_norm), *given)
    )


@pytest.mark.gpu
def test_narrow_and_wide_types_on_the_gpu():
    several = credit.rowwise(lambda x: (x.astype("float8_e4m3fn"), x > 0, x.argmax(), -x))
    x = on_gpu(normal(8, 1000, dtype=jnp.bfloat16))
    expected = x.astype(jnp.float8_e4m3fn), x > 0, x.argmax(-1), -x
    for result, wanted in zip(jax.jit(several)(x), expected, strict=True):
        assert (result.dtype, result.tolist()) == (wanted.dtype, wanted.tolist())


@pytest.mark.gpu
def test_a_call_is_ordered_with_xlas_kernels_and_does_not_wait_for_them():
    centre = credit.rowwise(lambda x: x - x.min())

    @jax.jit
    def slowly(x, identity):
        for _ in range(40):
            x = abs(x @ identity)  # exact, even in TF32
        return 2 * centre(x)

    identity = on_gpu(np.eye(8192, dtype=np.float32))
    for spread in (1, 2, 3):  # the first compiles
        result = slowly(1 + spread * identity, identity)
        was_ready = result.is_ready()
        assert (result == 2 * spread * identity).all()
    assert not was_ready


@pytest.mark.parametrize("axis", [1, (0, 2)])
def test_other_axes_under_vmap_and_grad(simulated, axis):
    def reference(x, weight):
        return x * jax.lax.rsqrt((x * x).mean(axis, keepdims=True) + 1e-6) * weight

    def transformed(function):
        return jax.vmap(jax.value_and_grad(scalar(function), (0, 1)), (0, None))

    x, weight = normal(2, 2, 3, 4), normal(3, 1) if axis == 1 else normal(2, 1, 4)
    expected = in_float64(transformed(reference), x, weight)
    assert_near(jax.jit(transformed(lambda *both: ops.rms_norm(*both, 1e-6, axis=axis)))(x, weight), expected)
    assert_near(jax.jit(lambda x: ops.softmax(x, axis))(x), jax.nn.softmax(x, axis))


def test_group_norm_of_images_with_channels_last(simulated):
    def reference(x, weight):
        return support.group_norm(x.swapaxes(1, 2), 2, weight).swapaxes(1, 2)

    def ours(x, weight):
        return ops.group_norm(x, 2, weight, axis=-1, schedule=credit.Schedule(threads=32))

    x, weight = normal(2, 5, 4), normal(4)
    assert_near(
        jax.jit(jax.grad(scalar(ours), (0, 1)))(x, weight),
        in_float64(jax.grad(scalar(reference), (0, 1)), x, weight),
    )
