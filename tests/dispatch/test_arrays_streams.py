"""The streams that results name, other contexts, and managed memory."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver as cu
from numba import cuda
from numba.cuda.cudadrv.driver import Stream

from credit_numba import ops
from credit_numba.dispatch import libraries
from credit_numba.errors import ArgumentError, ArgumentTypeError, DeviceError
from credit_numba.gpu import driver
from tests.dispatch.test_arrays_driver import doubling, first
from tests.support.fake_driver import FakeArray, fake  # noqa: F401
from tests.support.lenders import FakeLender, Lender, ManagedLender

# ruff: noqa: F811


@pytest.fixture
def numba_array(fake, monkeypatch):
    """Makes Numba's own arrays, which get shortcuts, on the fake driver's memory."""

    class Memory:
        def __init__(self, array):
            self.array, self.device_pointer_value = array, array.pointer
            self.device_ctypes_pointer = SimpleNamespace(value=array.pointer)

    def new(shape, dtype=np.float32, strides=None, stream=0):
        array = fake.array(shape, dtype)
        if not array.pointer:  # Numba would ask the real driver for a context
            return array
        return cuda.devicearray.DeviceNDArray(shape, strides or array.strides, dtype, stream, Memory(array))

    monkeypatch.setattr(cuda, "device_array", new)
    with fake.on(0):
        yield new


def named_stream(array):
    return array.__cuda_array_interface__["stream"]


@pytest.mark.parametrize(("given", "named"), [(0, 1), (1, 1), (2, 2)])
def test_a_result_names_the_default_stream_that_writes_it(fake, numba_array, given, named):
    y = ops.softmax(fake.array((2, 4), stream=given))
    assert named_stream(y) == named_stream(ops.softmax(y)) == named


def test_numbas_copies_of_a_result_with_no_stream_stay_synchronous(numba_array):
    y = numba_array((2, 4))
    for _ in range(3):
        y = ops.softmax(y)
        assert named_stream(y) == 1 and not y.stream


@pytest.mark.parametrize("is_numbas", [False, True])
def test_a_result_keeps_the_argument_that_may_own_its_stream(fake, numba_array, is_numbas):
    handle = fake.stream()
    for _ in range(3):
        external = Stream(cu.CUstream(handle), external=True)
        x = numba_array((2, 4), stream=external) if is_numbas else fake.array((2, 4), stream=handle)
        y = ops.softmax(x)
        z, argument, between = ops.softmax(y), weakref.ref(x), weakref.ref(y)
        del x, y
        gc.collect()
        assert named_stream(z) == handle and argument() is not None and between() is None
        del z
        gc.collect()
        assert argument() is None


def test_a_launch_on_a_given_stream_follows_a_foreign_arrays_stream(fake):
    x, stream = fake.array((2, 4), stream=fake.stream()), fake.stream()
    first[1, 1, stream](x, x)
    assert fake.launches[0].stream == stream and fake.waits == [(stream, x.stream), (x.stream, stream)]


def test_a_warm_call_is_refused_a_new_result_in_a_graph(fake, numba_array, monkeypatch):
    x = numba_array((2, 4), stream=Stream(cu.CUstream(fake.stream())))
    ops.softmax(x)
    with monkeypatch.context() as patch:
        patch.setattr(libraries.Numba, "describe", None)
        assert ops.softmax(x).stream is x.stream
    fake.capturing.add(int(x.stream))
    with pytest.raises(ArgumentError, match="pass out="):
        ops.softmax(x)
    assert len(fake.launches) == 2


@pytest.mark.parametrize(
    "call",
    [ops.softmax, lambda x: first[1, 1](x, x), lambda x: doubling()(x=x, y=x, delay=0)],
    ids=["op", "kernel", "pipeline"],
)
def test_another_context_on_the_arrays_gpu_is_refused(fake, numba_array, call):
    call(x := numba_array((2, 4)))
    fake.forget()
    with fake.in_green_context(0), pytest.raises(DeviceError, match=r"^x is on GPU 0.*pop that context"):
        call(x)
    assert not fake.launches
    with fake.in_green_context(1):
        call(x)
    assert {each.device for each in fake.launches} == {0}


def test_managed_memory_is_used_on_its_own_gpu(fake):
    x = ManagedLender(fake, (2, 4), device=1)
    ops.rms_norm(x, fake.array((4,), device=1))
    assert [(each.device, each.stream) for each in fake.launches] == [(1, x.streams[-1])]


def test_a_null_pointer_is_refused(fake):
    with pytest.raises(ArgumentTypeError, match="x has elements, but a null pointer"):
        ops.softmax(FakeArray(0, (2, 4), np.float32))


def test_a_rocm_lender_is_not_supported(fake):
    x = FakeLender(fake, (2, 4))
    x.__dlpack_device__ = lambda: (10, 0)
    with pytest.raises(ArgumentTypeError, match=r"x cannot be read.*ROCm is not supported"):
        ops.softmax(x)


@pytest.mark.gpu
def test_results_and_graphs_on_a_gpu():
    cupy = pytest.importorskip("cupy")
    x = cupy.zeros((8, 64), np.float32)
    y = ops.softmax(cuda.to_device(x.get()))
    assert named_stream(y) == 1 and (y.copy_to_host() == 1 / 64).all() and (cupy.asarray(y) == 1 / 64).all()
    managed = cupy.ndarray(x.shape, x.dtype, cupy.cuda.malloc_managed(x.nbytes))
    managed.fill(0)
    assert (ops.softmax(Lender(managed)).copy_to_host() == 1 / 64).all()
    ops.softmax(x), ops.softmax(x, out=x)
    driver.synchronize_device(0)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            with pytest.raises(ArgumentError, match="pass out="):
                ops.softmax(x)
        finally:
            stream.end_capture()
