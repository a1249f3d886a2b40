"""Kernels that Numba's decorators and factories made keep their options, and are told apart."""

import gc
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from cuda.bindings import driver as cu
from numba import cuda
from numba.cuda import config, dispatcher
from numba.cuda.kernels import reduction

import credit_numba as credit
from credit_numba.gpu import cache_key, compiler, launcher, workarounds
from tests.support.fake_driver import installed

X = np.zeros(4, np.float32)


def key_of(kernel, *arguments):
    return cache_key.cache_key(
        kernel._source, *compiler.compilation_key(kernel._take(arguments)[0], "sm_90a")
    )


def divide(x, by):
    x[0] = x[1] / by


def test_options_are_kept_unless_given_again(backend):
    theirs = cuda.jit(launch_bounds=32, fastmath=True)(divide)
    ptx = credit.jit(theirs).ptx(X, np.float32(2))
    assert ".maxntid 32" in ptx and "div.approx" in ptx
    with pytest.raises(ValueError, match="over the limit of 32"):
        credit.jit(theirs)[1, 64](X, 2)
    ptx = credit.jit(launch_bounds=64, fastmath=False)(theirs).ptx(X, np.float32(2))
    assert ".maxntid 64" in ptx and "div.rn" in ptx


def test_a_signature_is_kept(backend, monkeypatch):
    def store(out, value):
        out[0] = value

    with monkeypatch.context() as patch, workarounds.compiling_for((9, 0, "")):
        patch.setattr(dispatcher._Kernel, "bind", lambda self: None)  # it would load the kernel on a GPU
        theirs = cuda.jit("void(float64[:], float32)")(store)
    credit.jit(theirs)[1, 1](out := np.zeros(1), 0.1)
    assert out[0] == float(np.float32(0.1))
    with pytest.raises(TypeError, match="fit none of the kernel's signatures"):
        credit.jit(theirs)[1, 1](X, 0.1)


def test_numbas_reductions_have_their_own_keys(monkeypatch):
    def jit(function=None, **options):
        return numbas(function, **options) if options.get("device") else credit.jit(function, **options)

    def key(combine):
        return key_of(reduction._gpu_reduce_factory(combine, numba.float32), X, X, np.float32(0), False)

    def add(a, b):
        return a + b

    numbas = cuda.jit
    for swapped in (jit, credit.jit):
        monkeypatch.setattr(cuda, "jit", swapped)
        assert key(add) == key(add) != key(lambda a, b: a * b) is not None


@pytest.mark.parametrize("settings", [config, numba.config])
def test_a_target_forced_in_code(monkeypatch, settings):
    kernel = credit.jit(divide)
    usual = key_of(kernel, X, 2), kernel.ptx(X, 2)
    monkeypatch.setattr(settings, "FORCE_CUDA_CC", (8, 0))
    assert key_of(kernel, X, 2) != usual[0] and ".target sm_80\n" in kernel.ptx(X, 2)
    monkeypatch.undo()
    assert (key_of(kernel, X, 2), kernel.ptx(X, 2)) == usual


def test_a_setting_that_a_kernel_reads_is_in_its_key(monkeypatch):
    @credit.jit
    def read(x):
        x[0] = np.euler_gamma

    before = key_of(read, X)
    monkeypatch.setattr(np, "euler_gamma", 0.5)
    assert key_of(read, X) not in (before, None)


def linking_with(**callbacks):
    code = cuda.CUSource(
        "__device__ int number = 0;"
        'extern "C" __device__ int read_number(int *out) { *out = number; return 0; }',
        **callbacks,
    )
    read_number = cuda.declare_device("read_number", "int32()", link=code)

    @credit.jit
    def read(out):
        out[0] = read_number()

    return read


def test_linked_codes_callbacks_run_once_around_its_module(monkeypatch):
    events = []
    kernel = linking_with(setup_callback=events.append, teardown_callback=lambda code: events.append(None))
    with installed(compiles=True) as fake, fake.on(0):
        monkeypatch.setattr(
            launcher, "ObjectCode", SimpleNamespace(from_cubin=lambda image: SimpleNamespace(handle=image))
        )
        fake.cuLibraryGetModule = fake.cuModuleLoadData
        for _ in range(2):
            kernel[1, 1](fake.array((1,)))
        assert len(events) == 1 and "cuLibraryGetModule" in fake.calls and len(fake.launches) == 2
    del kernel
    gc.collect()
    assert events[1:] == [None]


@pytest.mark.gpu
def test_a_setup_callback_writes_the_loaded_modules_global():
    def setup(code):
        _, address, _ = cu.cuLibraryGetGlobal(code.handle, b"number")
        assert not cu.cuMemsetD32(address, 42, 1)[0]

    linking_with(setup_callback=setup)[1, 1](out := np.zeros(1))
    assert out[0] == 42
