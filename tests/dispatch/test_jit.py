import collections
import math
import subprocess
import sys
import threading

import numpy as np
import pytest
from numba import cuda, float32, njit

import credit_numba as credit
from credit_numba.gpu.compiler import compile_kernel
from tests.support.compare import BFLOAT16

Pair = collections.namedtuple("Pair", "array factor")


@cuda.jit(device=True)
def numba_helper(value):
    return math.sqrt(value)


@njit
def cpu_helper(value):
    return value + 1


@credit.jit(device=True)
def credit_helper(value, factor=2):
    return numba_helper(value) * factor


@credit.jit
def helpers(x, out):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = credit_helper(x[i]) + credit_helper(cpu_helper(x[i] - 1), factor=10)


@credit.jit(cluster=2)
def fill(out, value):
    if cuda.grid(1) < len(out):
        out[cuda.grid(1)] = value


def test_device_functions_of_every_kind(backend, assembled):
    out = np.zeros(5)
    helpers.forall(5)(np.arange(5.0) ** 2, out)
    np.testing.assert_array_equal(out, 12 * np.arange(5))


def test_a_kernel_can_call_a_kernel(backend, assembled):
    @credit.jit
    def outer(out):
        fill(out, 3)

    out = np.zeros(4)
    outer[1, 4](out)
    np.testing.assert_array_equal(out, 3)


def test_the_layout_of_parameters(backend, assembled):
    """Numba's is private, so every kind of argument is read back here, with fields that all differ."""

    @credit.jit
    def report(flag, small, cube, nothing, single, pair, double, wave, half, out, late=9):
        out[0], out[1], out[2], out[3] = flag, small, single, double
        out[4], out[5], out[6], out[7] = cube.size, cube.shape[1], cube.strides[2], cube[1, 2, 3]
        out[8], out[9], out[10] = pair.array[1] * pair.factor, wave.real, wave.imag
        out[11], out[12], out[13] = credit.convert.to_float32(half), nothing is None, late

    cube = np.arange(48, dtype=np.int16).reshape(2, 3, 8)[:, ::-1, ::2]
    out = np.zeros(14)
    report[1, 1](
        True,
        np.int8(-3),
        cube,
        None,
        np.float32(0.5),
        Pair(np.arange(2), 7),
        0.25,
        1 + 2j,
        BFLOAT16.type(1.5),
        out,
    )
    assert out.tolist() == [1, -3, 0.5, 0.25, 24, 3, 4, 30, 7, 1, 2, 1.5, 1, 9]


def test_host_arrays_keep_their_aliasing_and_their_gaps(backend, assembled):
    @credit.jit
    def through_alias(first, second):
        first[1] = 5
        second[1] = second[0] + 1

    memory = np.full(8, -1)
    through_alias[1, 1](memory[::2], memory[2::3])
    assert memory.tolist() == [-1, -1, 5, -1, -1, 6, -1, -1]


def test_a_signature_casts_scalars_and_checks_arrays(backend, assembled):
    @credit.jit("void(float64[:], float32)", fastmath=True, lineinfo=True, max_registers=32, cache=True)
    def store(out, value):
        out[0] = value

    out = np.zeros(1)
    store[1, 1](out, 0.1)
    assert out[0] == np.float32(0.1)
    with pytest.raises(TypeError, match=r"fit none of .*: out is .* array of int32, so pass .* of float64"):
        store[1, 1](np.zeros(1, np.int32), 0.1)


def test_numbas_own_half_precision_arithmetic_links(backend, assembled):
    @credit.jit
    def square(x):
        x[0] = x[0] * x[0]

    x = np.array([3], np.float16)
    square[1, 1](x)
    assert x[0] == 9


def test_line_information_stays_out_of_what_numba_shares_between_kernels():
    @credit.jit
    def cube(x):
        x[0] = x[0] * x[0] * x[0]

    compiled = compile_kernel(cube._source, cube._take((np.ones(1, np.float16),))[0], "sm_90")
    modules = compiled.kernel.library.llvm_strs
    assert len(modules) > 1 and sum("Debug Info Version" in text for text in modules) == 1


def test_an_assertion_under_debug_reaches_the_host(backend):
    @credit.jit(debug=True, opt=False)
    def positive(x):
        if x[0] < 0:
            raise ValueError("negative")

    with pytest.raises(ValueError, match="negative"):
        positive[1, 1](np.array([-1]))
    positive[1, 1](np.array([1]))


def test_shared_memory_up_to_the_limit_and_no_further(backend):
    @credit.jit
    def both(out):
        static = cuda.shared.array(256, float32)
        dynamic = cuda.shared.array(0, float32)
        static[cuda.threadIdx.x] = 1
        dynamic[len(dynamic) - 1 - cuda.threadIdx.x] = len(dynamic)
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            out[0] = static[1] + dynamic[-2]

    out = np.zeros(1)
    for nbytes in (49152, 226 * 1024):
        both[1, 2, 0, nbytes](out)
        assert out[0] == 1 + nbytes // 4
    with pytest.raises(ValueError, match="plus 1024 bytes of static arrays is over the limit of 232448"):
        both[1, 2, 0, 227 * 1024](out)


def test_a_queued_launch_keeps_its_temporary_arrays_alive():
    @credit.jit
    def copy(source, out):
        out[0] = source[0]

    out = np.zeros(1)
    with credit.simulate() as device:
        copy[1, 1, device.stream()](np.full(1, 7.0), out)
        assert np.full(1, 9.0) != out  # this would take the freed array's place
    assert out[0] == 7


def test_launch_bounds_are_checked(backend):
    with pytest.raises(ValueError, match="block has 128 threads, over the limit of 64"):
        credit.jit(fill.py_func, launch_bounds=64)[1, 128](np.zeros(1), 1)


def test_two_threads_compile_and_launch_at_once(backend):
    kernel, outs = credit.jit(fill.py_func), [np.zeros(64, dtype) for dtype in (np.int32, np.float32) * 2]
    workers = [threading.Thread(target=kernel[2, 32], args=(out, value)) for value, out in enumerate(outs)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [set(out) for out in outs] == [{0}, {1}, {2}, {3}]


@pytest.mark.parametrize("arch", ["sm_90", "sm_90a", "sm_100", "sm_120"])
def test_ptx_needs_no_gpu(arch):
    ptx = helpers.ptx(np.zeros(1), np.zeros(1), arch=arch)
    assert f".target {arch}\n" in ptx
    assert "sqrt.rn.f64" in ptx


OUT = np.zeros(4)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: fill[3, 32], ValueError, r"does not divide grid .* such as \(4, 1, 1\)"),
        (lambda: fill[2, (32, 33)], ValueError, "1056 threads, over the limit of 1024"),
        (lambda: fill[2, (1, 1, 65)], ValueError, r"block is .* over the limit of \(1024, 1024, 64\)"),
        (lambda: fill[(2, 65536), 1], ValueError, "grid is .* over the limit"),
        (lambda: fill[0, 1], ValueError, "grid is 0"),
        (lambda: fill[2.0, 1], TypeError, "grid must be an integer"),
        (lambda: fill[2], ValueError, "give .grid, block"),
        (lambda: fill[2, 1, 0, -1], ValueError, "shared_bytes is -1"),
        (lambda: fill[2, 1, 0, 228 * 1024](OUT, 1), ValueError, "over the limit of 232448 bytes"),
        (lambda: fill[2, 1](OUT), TypeError, "missing a required argument: 'value'"),
        (lambda: fill[2, 1]([0.0], 1), TypeError, "out is a list"),
        (lambda: fill[2, 1](OUT, 2**64), ValueError, "value is .* 64 bits"),
        (lambda: fill[2, 1](OUT.astype(">f8"), 1), TypeError, "out has the other byte order"),
        (lambda: fill[2, 1, "x"](OUT, 1), TypeError, "stream is .x."),
        (lambda: fill(OUT, 1), credit.CreditError, "needs a launch configuration"),
        (lambda: credit.jit(cluster=32), ValueError, "cluster has 32 blocks, over the limit of 16"),
        (lambda: credit.jit(cluster=(1, 1, 1, 2)), ValueError, "one to three sizes"),
        (lambda: credit.jit(cluster=2, device=True), ValueError, "belongs to a kernel"),
        (lambda: credit.jit(clusters=2), TypeError, "no option 'clusters'"),
        (lambda: credit.jit(cluster=2)(np.sqrt), TypeError, "give it a Python function"),
        (lambda: credit.jit(fill), TypeError, "py_func"),
        (lambda: credit.jit(cache=False)(fill), TypeError, "py_func"),
        (lambda: fill.forall(8, "a"), TypeError, "tpb must be an integer"),
        (lambda: fill.forall(8, -1), ValueError, "tpb is -1"),
        (lambda: fill.ptx(np.broadcast_to(0.0, 4), 1), ValueError, "out, which is read-only"),
        (lambda: credit.jit("void(f8[:])")(fill.py_func)[1, 1](OUT, 1), TypeError, "each of out, value"),
        (
            lambda: credit.jit("void(f8[::1], f8)")(fill.py_func)[1, 1](OUT[::2], 1),
            TypeError,
            "out is a strided 1-d array of float64, so pass a C-contiguous",
        ),
        (lambda: credit.jit(4), TypeError, "neither a function nor a Numba signature"),
        (
            lambda: credit.jit(fill.py_func, cluster=16).ptx(OUT, 1, arch="sm_120"),
            ValueError,
            "limit of 8 on sm_120",
        ),
    ],
)
def test_bad_launches(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, credit.CreditError)
    assert not OUT.any()


def test_it_takes_the_function_of_a_numba_kernel(backend, assembled_once):
    @cuda.jit
    def ranks(out):
        out[cuda.blockIdx.x] = credit.cluster.rank()

    for kernel in (credit.jit(cluster=2)(ranks), credit.jit(ranks, cluster=2)):
        kernel[4, 1](out := np.full(4, -1))
        assert out.tolist() == [0, 1, 0, 1]


def test_ptx_takes_keywords_as_a_launch_does():
    assert fill.ptx(OUT, value=1) == fill.ptx(OUT, 1) != fill.ptx(OUT, value=1.0)


def test_importing_starts_no_driver_and_leaves_numpy_as_it_was():
    script = """
import numpy as np
had = hasattr(np, "row_stack")
import credit_numba
assert hasattr(np, "row_stack") == had
assert "libcuda.so" not in open("/proc/self/maps").read()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_nearest_of_several_signatures_wins(backend):
    @credit.jit(["void(float32[:], int64)", "void(float32[:], float64)"])
    def store(out, value):
        out[0] = value

    out = np.zeros(1, np.float32)
    store[1, 1](out, value=0.5)
    assert out[0] == 0.5


def test_star_arguments_and_arrays_that_only_go_in(backend, assembled):
    @credit.jit
    def add(scratch, out, *terms):
        scratch[0] = terms[0] + terms[1]
        out[0] = scratch[0]

    scratch, out = np.zeros(1), np.zeros(1)
    add[1, 1](cuda.In(scratch), cuda.Out(out), 3, 4)
    assert (scratch[0], out[0]) == (0, 7)


def test_link_errors_name_the_fix():
    @credit.jit
    def too_much(out):
        tile = cuda.shared.array(16384, float32)
        tile[cuda.threadIdx.x] = out[0]
        credit.cluster.sync()
        out[0] = tile[1]

    for arch, fix in [("sm_90", "use dynamic shared memory"), ("sm_80", "need sm_90 or later")]:
        with pytest.raises(credit.CreditError, match=fix):
            assert compile_kernel(too_much._source, too_much._take((OUT,))[0], arch).cubin
