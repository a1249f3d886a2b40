"""What device arrays ask of the driver: DLPack's ordering, scratch under capture, and refusals."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.errors import ArgumentError
from tests.support.fake_driver import FakeArray, fake, installed  # noqa: F401
from tests.support.lenders import FakeLender
from tests.sync.kernels import BLOCK, double

# ruff: noqa: F811


@credit.jit
def first(x, y):
    y[0, 0] = x[0, 0]


def doubling():
    return sync.Pipeline([sync.Stage(double, ["x", "y", "delay"], tiles=(1, 2), block=BLOCK)])


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: ops.softmax(x),
        lambda x, y: ops.softmax(y, out=x),
        lambda x, y: ops.kl_div(x, x, reduction="mean"),
        lambda x, y: first[1, 1](x, y),
        lambda x, y: first[1, 1, y.stream](x, y),
        lambda x, y: doubling()(x=x, y=y, delay=0),
    ],
)
def test_a_launch_follows_the_lender_and_ends_before_the_call(fake, call):
    x, y = FakeLender(fake, (2, 4), device=1), fake.array((2, 4), device=1, stream=fake.stream(1))
    call(x, y)
    (ready,) = set(x.streams)
    launch = next(each for each in fake.launches if x.memory.pointer in each.pointers)
    assert launch.device == 1
    assert launch.stream == ready or (launch.stream, ready) in fake.waits
    assert "cuStreamSynchronize" in fake.calls[fake.calls.index("cuLaunchKernelEx") :]


def test_dlpack_arrays_are_refused_in_a_graph(fake):
    x, y = FakeLender(fake, (2, 4)), fake.array((2, 4), stream=fake.stream())
    fake.capturing.add(y.stream)
    with pytest.raises(ArgumentError, match="DLPack arrays waits for the GPU; pass PyTorch tensors"):
        first[1, 1](x, y)
    assert not fake.launches and not fake.waits


def view(array, shape, strides, offset=0):
    return FakeArray(array.pointer + offset, shape, array.dtype, strides, array.stream, array)


@pytest.mark.parametrize(
    "call",
    [
        lambda new: ops.kl_div(new(4, 64), new(4, 64), reduction="mean"),
        lambda new: credit.grad(ops.rms_norm, "weight")(new(4, 64), new(64), upstream=new(4, 64)),
        lambda new: ops.softmax(new(1, 2**24), schedule=credit.Schedule(split=4)),
        lambda new: credit.grad(ops.cross_entropy)(new(4, 64), new(4, dtype=np.int64)),
        lambda new: ops.group_norm(view(new(2, 8, 4), (2, 4, 8), (128, 4, 16)), 2),
        lambda new: credit.grad(ops.group_norm)(new(2, 4, 8), 2, upstream=new(2, 4, 8)),
    ],
    ids=["mean", "column sums", "split rows", "count of targets", "channels last", "moments"],
)
def test_a_graph_is_refused_scratch_that_it_would_not_keep(fake, call):
    stream = fake.stream()

    def new(*shape, dtype=np.float32):
        return fake.array(shape, dtype, stream=stream)

    call(new)
    fake.forget()
    fake.capturing.add(stream)
    with pytest.raises(ArgumentError, match="scratch memory"):
        call(new)
    assert not fake.launches


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.softmax(ops.softmax(x)),
        lambda x: ops.group_norm(x, 2),
        lambda x: ops.rms_norm(x, residual=x, out=(x, None)),
    ],
)
def test_a_graph_is_refused_a_result_that_it_would_not_keep(fake, call):
    x = fake.array((2, 4, 8), stream=fake.stream())
    fake.capturing.add(x.stream)
    with pytest.raises(ArgumentError, match=r"new results.*pass out="):
        call(x)
    assert not fake.launches


def test_a_graph_does_not_draw_in_the_stream_of_a_call(fake):
    x, weight = fake.array((2, 8), stream=fake.stream()), fake.array((8,), stream=fake.stream())
    fake.capturing.add(weight.stream)
    with pytest.raises(ArgumentError, match="put all the arrays on the captured stream"):
        ops.rms_norm(x, weight)
    assert not fake.launches and not fake.waits


def test_a_graph_takes_calls_with_no_scratch(fake):
    x = fake.array((2, 4, 8), stream=fake.stream())
    fake.capturing.add(x.stream)
    ops.softmax(x, out=x), ops.group_norm(x, 2, out=x)
    assert [each.is_captured for each in fake.launches] == [True, True]


@pytest.mark.parametrize(
    ("name", "shape", "strides", "offset", "message"),
    [
        ("w1", (16, 8), (2, 32), 0, "w1 has strides"),
        ("x", (2, 8), (24, 2), 0, "x has strides"),
        ("x", (2, 8), (-16, 2), 16, "x has strides"),
        ("x", (2, 2, 8), (48, 16, 2), 0, "x has strides"),
        ("x", (2, 8), (16, 2), 2, "x does not start"),
    ],
)
def test_pipelined_ops_do_not_copy_device_arrays(fake, name, shape, strides, offset, message):
    arrays = {
        key: fake.array(each, np.float16) for key, each in {"x": (2, 8), "w1": (16, 8), "w2": (8, 16)}.items()
    }
    with pytest.raises(ArgumentError, match=f"{message}.*copy"):
        ops.mlp(**arrays | {name: view(arrays["w1"], shape, strides, offset)})


def test_the_compiler_names_a_read_only_array_that_is_written():
    x, y = np.zeros((2, 2, 4), np.float32)
    y.flags.writeable = False
    with installed(compiles=True):
        for call in (lambda: first[1, 1](x, y), lambda: doubling()(x=x, y=y, delay=0)):
            with pytest.raises(ArgumentError, match="writes to y, which is read-only"):
                call()


@pytest.mark.parametrize("call", [lambda x: first[1, 1](x, x), lambda x: doubling()(x=x, y=x, delay=0)])
def test_limits_of_nesting_and_axes(fake, call):
    deep = ()
    for _ in range(3000):
        deep = (deep,)
    with pytest.raises(ArgumentError, match="x has tuples nested over 32 deep"):
        call(deep)
    with pytest.raises(ArgumentError, match="x has 65 axes, over the limit of 64"):
        call(fake.array((1,) * 65))
