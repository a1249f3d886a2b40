"""Variables, globals, helpers and refusals, as Numba has them."""

import collections
import enum
import subprocess
import sys
import traceback
import types

import numba.extending
import numpy as np
import pytest
from numba import cuda, float32, int32
from numba.core.errors import NumbaError
from numba.cuda import extending, literal_unroll
from numba.cuda.core.errors import NumbaError as CudaError

import credit_numba as credit

Pair = collections.namedtuple("Pair", "low high")


class Shade(enum.IntEnum):
    DARK = 1
    LIGHT = 4


def simulated(kernel, *arguments, threads=1, **options):
    with credit.simulate(**options):
        kernel[1, threads](*arguments)
    return arguments[-1].tolist()


def test_a_local_array_in_a_loop_is_one_array(run):
    @credit.jit
    def kernel(out):
        previous = cuda.local.array(1, int32)
        previous[0] = -1
        for turn in range(len(out)):
            current = cuda.local.array(1, int32)
            current[0] = turn
            out[turn] = previous[0]
            previous = current

    run(kernel, 1, 1, out := np.zeros(3, np.int32))
    assert out.tolist() == [-1, 1, 2]


def test_globals_keep_the_values_of_the_first_launch(backend):
    scale, table, settings = 2, np.array([10]), types.ModuleType("settings")
    settings.offset = 100

    @credit.jit
    def kernel(out):
        out[0] = scale + table[0] + settings.offset

    kernel[1, 1](out := np.zeros(1))
    scale, table[0], settings.offset = 3, 20, 200
    kernel[1, 1](again := np.zeros(1))
    assert out[0] == again[0] == 112


@pytest.mark.parametrize("module", [extending, numba.extending])
def test_overloads(run, module):
    def mark(out, value=7):
        raise NotImplementedError

    @module.overload(mark)
    def _(out, value=7):
        def write(out, value=7):
            out[0] = value

        return write if out.ndim == 1 else None

    @module.register_jitable
    def both(a, b):
        return (a > 0) + (b > 0)

    @credit.jit
    def kernel(out):
        mark(out)
        mark(out[1:], value=both(out[0], out[0]))

    run(kernel, 1, 1, out := np.zeros(2))
    assert out.tolist() == [7, 2]


def test_an_inlined_overload_from_numbas_own_package(run):
    def size(value):
        raise NotImplementedError

    @numba.extending.overload(size, target="cuda", inline="always")
    def _(value):
        return lambda value: abs(value)

    @credit.jit
    def kernel(out):
        out[0] = size(out[1] - 7)

    run(kernel, 1, 1, out := np.zeros(2))
    assert out[0] == 7


def test_an_atomic_casts_its_index(run):
    @credit.jit
    def kernel(out):
        cuda.atomic.add(out, (out[0, 0] + 1.5, 0), 7)

    run(kernel, 1, 1, out := np.zeros((2, 1)))
    assert out.tolist() == [[0], [7]]


def test_overloaded_methods_and_attributes(run):
    def is_pair(owner):
        return owner.instance_class is Pair

    @extending.overload_attribute(cuda.types.BaseNamedTuple, "span")
    def _span(owner):
        return (lambda owner: owner.high - owner.low) if is_pair(owner) else None

    @extending.overload_method(cuda.types.BaseNamedTuple, "clamp")
    def _clamp(owner, value):
        return (lambda owner, value: min(max(value, owner.low), owner.high)) if is_pair(owner) else None

    @credit.jit
    def kernel(out):
        pair = Pair(high=int32(5), low=2.0)
        out[0], out[1] = pair.span, pair.clamp(9)

    run(kernel, 1, 1, out := np.zeros(2))
    assert out.tolist() == [3, 5]


@credit.jit
def broadcast(out, source):
    t = cuda.threadIdx.x
    if t < 1:
        value = float32(1) if source < 5 else 2.0
    out[t] = cuda.shfl_sync(0xFFFFFFFF, value, source)


def test_a_variable_that_one_path_assigns_can_be_shuffled(run):
    run(broadcast, 1, 32, out := np.zeros(32), 0)
    assert out.tolist() == [1] * 32


@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_using_an_unassigned_variable_is_an_error(dtype):
    with credit.simulate(), pytest.raises(UnboundLocalError, match="'value' is used"):
        broadcast[1, 32](np.zeros(32, dtype), 1)


@credit.jit
def misuse(x, way):
    if x[0]:
        value, pair, view = x[0], (x[0], x[1]), x[1:]
    x[0] = value % 2 if way == 0 else max(value, 1.0) if way == 1 else pair[0] if way == 2 else view[1:][0]


@pytest.mark.parametrize("way", range(4))
def test_every_use_of_an_unassigned_variable_is_named(way):
    with credit.simulate(), pytest.raises(UnboundLocalError, match="is used, but"):
        misuse[1, 1](np.zeros(3), way)


def test_an_unassigned_variable_may_shuffle_with_a_lane_outside_the_mask(run):
    @credit.jit
    def kernel(out):
        t = cuda.threadIdx.x
        if t == 1:
            value = out[1] + 5
        taken = cuda.shfl_down_sync(0b111, value, 1)
        if t == 0:
            out[0] = taken

    run(kernel, 1, 3, out := np.zeros(2))
    assert out[0] == 5


def test_a_function_that_is_lowered_by_hand_is_refused():
    def same(value):
        return 99

    extending.type_callable(same)(lambda context: lambda value: value)
    extending.lower_builtin(same, cuda.types.float64)(lambda context, builder, signature, given: given[0])

    @credit.jit
    def kernel(x):
        x[0] = same(x[0])

    with pytest.raises(credit.CreditError, match="does not support same, which is lowered by hand"):
        simulated(kernel, np.zeros(1))


def exchange(x):
    cuda.atomic.exch(x, 0, x[0])


def allocate(x):
    x[:1] = x[1:]


@pytest.mark.parametrize("function", [exchange, allocate])
def test_what_numba_rejects_runs_only_untyped(function):
    kernel, x = credit.jit(function), np.ones(2, np.float32)
    with pytest.raises((NumbaError, CudaError)) as caught:
        simulated(kernel, x)
    assert "typed=False" in caught.value.__notes__[0]
    assert simulated(kernel, x, typed=False) == [1, 1]


def test_the_rest_of_the_language(run):
    @cuda.jit(device=True)
    def find(x, wanted):
        for position, value in enumerate(x):
            if value == wanted:
                return position
        return None

    @cuda.jit(device=True, inline="always")
    def width(value):
        return 4 if isinstance(value, float32) else 8

    @credit.jit
    def kernel(x, times, shade, out):
        def add(value):
            out[0] += value

        for value in literal_unroll((1, 2.5, x[0])):
            add(value)
        found = find(x, 2)
        out[1] = -1 if found is None else found + 10
        out[2] = find(x, 9) is None
        low, high = x[1:]
        out[3] = width(low) + width(high + 1.0)
        for a, b in zip(x, x[::-1]):  # noqa: B905
            out[4] += a * b
        out[5] = (shade == Shade.LIGHT) + shade + shade.value
        out[6] = (times[1] - times[0]) / (times[2] - times[0])
        out[7] = abs(complex(low, high) * 1j) ** 2 + max((1, low, 0.5)) + (2 in (1, 2))
        for row in range(3):
            for column in range(3):
                if row * column == 2:
                    break
            else:
                continue
            out[8] = 10 * row + column
            break

    times = np.array(["2020-01-01", "2020-01-02", "2020-01-05"], "M8[D]")
    run(kernel, 1, 1, np.array([1, 3, 2], np.float32), times, Shade.LIGHT, out := np.zeros(9))
    np.testing.assert_allclose(out, [4.5, 12, 1, 12, 13, 9, 0.25, 17, 12], rtol=1e-6)


def test_a_traceback_has_the_users_lines_and_variables():
    @credit.jit(device=True)
    def fetch(x, position):
        position = position * 2
        if position > 1:
            position += 0.5 > 0
        return x[position]

    @credit.jit
    def kernel(x):
        x[0] = fetch(x, 2)

    with pytest.raises(IndexError) as caught:
        simulated(kernel, np.zeros(3))
    frames = [each for each in traceback.extract_tb(caught.tb) if each.filename == __file__][-2:]
    assert [(each.name, each.line) for each in frames] == [
        ("kernel", "x[0] = fetch(x, 2)"),
        ("fetch", "return x[position]"),
    ]
    assert [each.locals["position"] for each in caught.traceback if each.name == "fetch"] == [5]


def test_print_and_breakpoint(capsys, monkeypatch):
    @credit.jit
    def kernel(x):
        total = x[0] + 1
        total *= 2
        print("total", total, cuda.threadIdx.x)
        breakpoint()

    def look():
        frame = sys._getframe(1)
        print(eval("total, x[0], cuda.threadIdx.x, Shade.DARK.value", frame.f_globals, frame.f_locals))

    monkeypatch.setattr(sys, "breakpointhook", look)
    simulated(kernel, np.ones(1, np.int8))
    assert capsys.readouterr().out == "total 4 0\n(4, 1, 0, 1)\n"


def test_two_barriers_on_one_line_are_two():
    @credit.jit
    def kernel(x):
        cuda.syncthreads() if cuda.threadIdx.x else cuda.syncthreads()  # noqa: RUF034

    with pytest.raises(credit.DeadlockError, match="different barriers"):
        simulated(kernel, np.zeros(1), threads=2)


NO_TOOLKIT = """
from cuda import pathfinder

def missing(name):
    raise pathfinder.DynamicLibNotFoundError(name)

pathfinder.load_nvidia_dynamic_lib = missing

import numpy as np
import credit_numba as credit
from numba import cuda

@credit.jit
def kernel(x):
    x[0] = credit.warp.sum((x[0] > 0) + (x[1] > 0)) + cuda.fp16.hadd(x[1], x[1])

with credit.simulate():
    kernel[1, 1](x := np.ones(2, np.float16))
assert x[0] == 4 and not any(name in open("/proc/self/maps").read() for name in ("libnvvm", "libnvrtc"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_it_needs_no_toolkit():
    subprocess.run([sys.executable, "-c", NO_TOOLKIT], check=True, timeout=150)
