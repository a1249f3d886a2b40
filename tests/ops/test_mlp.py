import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba.cost import devices
from credit_numba.dispatch.placement import Simulated, select_backend
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.kernel.limits import limits_of
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined import matmul_stage, waves
from credit_numba.ops.pipelined.mlp import mlp, plan
from credit_numba.ops.pipelined.waves import Choice, Shape
from tests.matmul.support import assert_is_product, buffers, normal
from tests.support.compare import BFLOAT16

H100 = devices.reference().profile


def operands(batch, inputs, hidden, outputs, dtype=np.float16):
    return *normal(batch, hidden, inputs, dtype), normal(1, outputs, hidden, dtype, seed=1)[1]


def poisoned(x, w1, w2):
    h, y = (np.full((len(x), len(w)), np.nan, x.dtype) for w in (w1, w2))
    return h, y, dict(zip(["x", "w1", "w2", "h", "y"], buffers(x, w1, w2, h, y), strict=True))


def check_plan(arrays, sync, choice):
    h, y, named = poisoned(*arrays)
    plan(select_backend({}), named, sync, choice)(named)
    assert_is_product(h, *arrays[:2], "gelu")
    assert_is_product(y, h, arrays[2])


def assert_is_mlp(y, x, w1, w2):
    h = x.astype(np.float64) @ w1.astype(np.float64).T
    h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
    # The hidden values and the result, each about 1, are rounded once.
    rounding = 2 * float(ml_dtypes.finfo(x.dtype).eps)
    assert y.dtype == x.dtype
    np.testing.assert_allclose(y.astype(np.float64), h @ w2.astype(np.float64).T, rounding, rounding)


@pytest.mark.parametrize("sync", ["tile", "row"])
@settings(max_examples=3)
@given(
    batch=st.integers(60, 70),
    splits=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    arch=st.sampled_from(["sm_90", "sm_80"]),
    resident_blocks=st.integers(1, 8),
    seed=st.integers(0, 1000),
)
def test_any_interleaving(sync, batch, splits, arch, resident_blocks, seed):
    with credit.simulate(seed, arch=arch, resident_blocks=resident_blocks):
        choice = Choice(Tiling(64, 64, splits[0]), Tiling(64, 64, splits[1]), group=1)
        check_plan(operands(batch, 72, 72, 8), sync, choice)


def test_a_split_that_starts_within_a_tile_waits_for_it():
    with credit.simulate():
        check_plan(operands(3, 8, 200, 8), "tile", Choice(Tiling(64, 128), Tiling(64, 64, 4), group=1))


def test_a_second_product_that_does_not_wait_races(monkeypatch):
    monkeypatch.setattr(matmul_stage, "await_tile", lambda *arguments: None)
    with credit.simulate(), pytest.raises(credit.RaceError):
        mlp(*operands(3, 8, 8, 8), sync="row")


@pytest.mark.parametrize("sync", ["auto", "stream", "tile", "row"])
def test_each_sync(backend, sync):
    arrays = operands(5, 16, 72, 24, BFLOAT16)
    assert_is_mlp(mlp(*arrays, sync), *arrays)


def test_outside_a_simulation():
    arrays = operands(40, 64, 128, 32)
    assert_is_mlp(mlp(*arrays), *arrays)


def test_no_rows(backend):
    assert mlp(*operands(0, 8, 8, 16)).shape == (0, 16)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"sync": "column"}, ArgumentError, "sync is 'column'"),
        ({"x": 1.0}, ArgumentTypeError, "x is a float"),
        ({"w2": np.ones((8, 16), np.float32)}, ArgumentTypeError, "w2 holds float32"),
        ({"w1": np.ones((8, 16), np.float16)}, ArgumentError, r"\[hidden, inputs\]"),
        ({"w2": np.ones((3, 16), np.float16)}, ArgumentError, "w2 has 3 rows"),
        ({"x": np.ones((2, 4), np.float16)}, ArgumentError, "x has 4 columns"),
    ],
)
def test_refusals(changes, error, message):
    with pytest.raises(error, match=message):
        mlp(**dict(zip(["x", "w1", "w2"], operands(2, 8, 16, 8), strict=True)) | changes)


def test_waves_are_counted():
    """With one block over a wave in each product, two rows take four waves in order, and three overlapped."""
    shape, tiling = Shape(128, 67 * 64, 4096), Tiling(64, 64)
    wave = waves.seconds_alone(shape._replace(n=64), tiling, H100)
    assert waves.seconds_alone(shape, tiling, H100) == 2 * wave
    choice = Choice(tiling, tiling, group=1)
    assert waves.seconds_overlapped(shape, shape, choice, H100) == pytest.approx(3 * wave)
    assert waves.does_overlap_pay(shape, shape, choice, H100)
    one_row = Shape(64, 134 * 64, 4096)
    assert not waves.does_overlap_pay(one_row, one_row, choice, H100)


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_90", "sm_120"])
@pytest.mark.parametrize("batch", [1, 100, 768, 2048])
def test_the_chosen_tiles_fit_the_gpu(monkeypatch, arch, batch):
    x, w1, w2 = (np.empty(shape, BFLOAT16) for shape in ((batch, 12288), (6144, 12288), (12288, 6144)))
    launches = []
    monkeypatch.setattr(Simulated, "bind", lambda self, source, launch, arguments: launches.append(launch))
    plan(Simulated(limits_of(arch)), poisoned(x, w1, w2)[2], "stream")
    assert 0 < max(each.shared_bytes for each in launches) <= limits_of(arch).shared_bytes


def test_a_stage_keeps_its_products_asynchronous(monkeypatch):
    bound = []
    monkeypatch.setattr(Simulated, "bind", lambda self, *call: bound.append(call) or (lambda *_: None))
    named = poisoned(*operands(2, 16, 24, 8, BFLOAT16))[2]
    with credit.simulate():
        plan(select_backend({}), named, "tile", Choice(Tiling(), Tiling(), group=1))(named)
    source, _, arguments = bound[-1]
    kernel = compile_kernel(source, arguments, "sm_90a")
    assert kernel.cubin and "ld.acquire" in kernel.ptx and "wgmma" in kernel.ptx
    assert "cvta.param" in kernel.ptx and ".local" not in kernel.ptx
    assert "serialized" not in next(iter(kernel.kernel.library._linkerinfo_cache.values()))


@pytest.mark.gpu
@pytest.mark.parametrize("sync", ["auto", "stream", "tile", "row"])
@pytest.mark.parametrize("batch", [1, 300, 768, 2048])
def test_full_size(batch, sync):
    check_plan(operands(batch, 12288, 6144, 12288, BFLOAT16), sync, None)
