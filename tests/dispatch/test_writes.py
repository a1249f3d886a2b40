"""Which arrays a kernel writes: autograd hears of those alone, and a read-only one is refused."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba.errors import ArgumentError
from credit_numba.gpu.pointer_flow import stored_parameters
from tests.dispatch.launch_cache.test_shortcuts_torch import launches  # noqa: F401
from tests.dispatch.test_arrays_driver import doubling
from tests.support.fake_driver import installed

# ruff: noqa: F811
torch = pytest.importorskip("torch")


@pytest.fixture
def fake():
    with installed(compiles=True) as compiling:
        yield compiling


@cuda.jit(device=True)
def add_to(array, value):
    cuda.atomic.add(array, 0, value)


def atomic(x, y):
    cuda.atomic.add(y, 0, x[0])


def in_a_helper(x, y):
    add_to(y[1:], x[0])


def by_a_loaded_index(x, y):
    cuda.atomic.max(y, int(x[0]), 9.0)


def through_a_view(x, y):
    cuda.atomic.cas(y.view(np.int32), 0, 0, x.size)


def either(x, y):
    cuda.atomic.add(y, 0, (x, y)[cuda.threadIdx.x % 2][0])


def in_bulk(x, y):
    tile = cuda.shared.array(8, np.float32, alignment=16)
    tile[0] = x[0]
    credit.memory.bulk_store(y, tile)
    credit.memory.bulk_wait()


WRITERS = [in_bulk, atomic, in_a_helper, by_a_loaded_index, through_a_view, either]


@pytest.mark.parametrize(
    "kernel",
    [*map(credit.jit, WRITERS), credit.jit(debug=True, opt=False)(in_a_helper)],
    ids=lambda kernel: kernel.py_func.__name__,
)
def test_only_a_read_only_array_that_is_written_is_refused(fake, kernel):
    x, y = fake.array((8,)), fake.array((8,))
    for array in (x, y):
        array.__cuda_array_interface__["data"] = array.pointer, True
    with pytest.raises(ArgumentError, match="writes to y, which is read-only"):
        kernel[1, 1](x, y)
    assert not fake.launches


@pytest.mark.parametrize(
    ("instruction", "stored"),
    [
        ("cp.async.bulk.global.shared::cta.bulk_group [%rd2], [%r1], 16", {1}),
        ("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%rd2], [%r1], 16", {1}),
        ("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%r1], [%rd1], 16, [%r2]", set()),
        ("cp.async.bulk.prefetch.L2.global [%rd1], 16", set()),
        ("@%p1 red.release.gpu.global.add.s32 [%rd2+4], 1", {1}),
        ("st.global.v4.b32 [%rd1], {%r1, %r1, %r1, %r1}", {0}),
        ("st.param.b64 [param0], %rd2; call.uni linked, (param0)", {1}),
    ],
)
def test_instructions_that_write(instruction, stored):
    ptx = f""".visible .entry k(.param .u64 a, .param .u64 b) {{
        ld.param.u64 %rd1, [a]; ld.param.u64 %rd2, [b]; {instruction}; ret; }}"""
    assert stored_parameters(ptx, "k") == stored


@credit.jit
def copy_first(x, y):
    y[0, 0] = x[0, 0]


CALLS = {
    "kernel": lambda x, y: copy_first[1, 1](x, y),
    "keywords": lambda x, y: copy_first[1, 1](y=y, x=x),
    "pipeline": lambda x, y: doubling()(x=x, y=y, delay=0),
}


def check_versions(call, device):
    for _ in range(3):
        weight = torch.ones(2, 4, device=device, requires_grad=True)
        x, y = torch.full((2, 4), 3.0, device=device), torch.ones(2, 4, device=device)
        of_x, of_y = (weight * x).sum(), (weight * y).sum()
        call(x, y)
        assert (torch.autograd.grad(of_x, weight)[0] == 3).all()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            of_y.backward()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_autograd_hears_of_a_write_to_a_saved_tensor(backend, call):
    check_versions(call, "cpu")
    if backend == "gpu":
        check_versions(call, "cuda")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_autograd_hears_of_cold_and_warm_launches(launches, call):
    check_versions(call, "cpu")


def test_autograd_hears_of_a_queued_simulation():
    with credit.simulate() as simulation:
        stream = simulation.stream()
        check_versions(lambda x, y: (copy_first[1, 1, stream](x, y), stream.synchronize()), "cpu")
