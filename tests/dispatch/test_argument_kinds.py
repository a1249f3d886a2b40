"""Every kind of argument that Numba takes runs on both backends, and is passed as Numba passes it."""

import collections
import ctypes
import enum
import re
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from numba.cuda import config, dispatcher, extending, types
from numba.cuda.typing.typeof import typeof

import credit_numba as credit
from credit_numba.errors import OutOfBoundsError
from credit_numba.gpu.abi import Parameters, type_of
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import leaves

PARTICLE = np.dtype([("id", "i2"), ("mass", "f8"), ("place", "f4", (2,))], align=True)
Pair = collections.namedtuple("Pair", "first second")


class Colour(enum.Enum):
    RED = 3
    BLUE = -7


class Shape(enum.IntEnum):
    DISC = 2


class Planet(enum.Enum):
    EARTH = (6.0, 6.4)
    MARS = (0.6, 3.4)


class Interval:
    def __init__(self, low, high, hits):
        self.low, self.high, self.hits = low, high, hits


class IntervalType(types.Type):
    def __init__(self):
        super().__init__("Interval")


@extending.register_model(IntervalType)
class IntervalModel(extending.core_models.StructModel):
    def __init__(self, manager, kind):
        members = [("low", types.float32), ("high", types.float64), ("hits", types.int32[::1])]
        super().__init__(manager, kind, members)


extending.typeof_impl.register(Interval)(lambda value, context: IntervalType())
for member in ("low", "high", "hits"):
    extending.make_attribute_wrapper(IntervalType, member, member)


class Intervals:
    def prepare_args(self, ty, val, stream, retr):
        if isinstance(val, Interval):
            parts = types.Tuple([types.float32, types.float64, types.int32[::1]])
            return parts, (val.low, val.high, val.hits)
        return ty, val


def particles():
    return np.array([(1, 2.5, (3, 4)), (5, 6.5, (7, 8))], PARTICLE)


def prepared_by_numba(kinds, values, extensions, monkeypatch):
    """The bytes of each parameter. A host array stands for its own copy on the device."""

    def as_on_device(value):
        array = np.asarray(getattr(value, "value", value))
        layout = SimpleNamespace(strides_in_bytes=array.strides, is_contiguous_c=True, is_contiguous_f=True)
        view = SimpleNamespace(size=array.size, dtype=array.dtype, shape=array.shape, _layout=layout)
        view.ptr = array.ctypes.data
        return SimpleNamespace(to_device=lambda *_: view)

    monkeypatch.setattr(dispatcher, "wrap_arg", as_on_device)
    kernel, made = object.__new__(dispatcher._Kernel), []
    kernel.extensions = extensions
    for kind, value in zip(kinds, values, strict=True):
        kernel._prepare_args(kind, value, 0, [], made)
    plain = {int: ctypes.c_int64, bool: ctypes.c_bool}
    return [bytes(plain[type(each)](each) if type(each) in plain else each) for each in made]


def packed_by_us(taken, sizes):
    parameters = Parameters(taken)
    parameters.set(list(leaves(taken)))
    return [ctypes.string_at(at, size) for at, size in zip(parameters._table, sizes, strict=True)]


def parameter_sizes(ptx):
    declared = re.search(r"\.entry \w+\((.*?)\)", ptx, re.DOTALL)[1]
    return [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", declared)]


def everything_of_numbas():
    """Values, and the types that a signature would declare for them, where those are not their own."""
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    own = [x, x.T, x[::-1, 1::2], np.array(2.0), cuda.Out(x), cuda.InOut(x), True, -3, 2**63, 0.1, 1 - 2j]
    own += [np.dtype(code).type(-5 if code in "bhiq" else 5) for code in "bhiqBHIQefdFD"]
    own += [np.datetime64("2001-02-03"), np.timedelta64(-9, "ms"), np.array(["2001"], "M8[Y]")]
    own += [np.array([b"ab"]), np.array(["é€"]), particles(), particles().view(np.recarray), particles()[1]]
    own += [Colour.BLUE, Shape.DISC, Planet.MARS, (), ((), ()), Pair(x, (1.5, Colour.RED))]
    own += [x.astype(ml_dtypes.bfloat16), Interval(0.1, 0.2, np.zeros(3, np.int32))]
    declared = [(types.float32, 0.1), (types.uint8, 200), (types.float16, 0.1), (types.complex64, 0.1 + 1j)]
    declared += [
        (types.UniTuple(types.float32, 2), (0.1, 7)),
        (types.CPointer(types.int32), 0x7F00_0000_1230),
    ]
    return [(typeof(value), value) for value in own] + declared


def test_parameters_match_numbas_and_the_ptx(monkeypatch):
    kinds, values = zip(*everything_of_numbas(), strict=True)
    whole = types.Tuple(kinds)
    kernel = credit.jit([types.void(whole)], extensions=[Intervals()])(lambda everything: None)
    taken = kernel._take((values,))[0]
    assert type_of(taken[0]) == whole
    theirs = prepared_by_numba([whole], [values], kernel.extensions, monkeypatch)
    sizes = parameter_sizes(kernel.ptx(values))
    assert sizes == list(map(len, theirs))
    assert packed_by_us(taken, sizes) == theirs


def test_parameters_match_numbas_with_no_extension(monkeypatch):
    for_numba = [each for each in everything_of_numbas() if type(each[1]) is not Interval]
    kinds, values = zip(*for_numba, strict=True)
    (taken,) = credit.jit([types.void(types.Tuple(kinds))])(lambda everything: None)._take((values,))[0]
    assert tuple(map(type_of, taken)) == kinds
    theirs = prepared_by_numba(kinds, values, [], monkeypatch)
    assert packed_by_us(taken, list(map(len, theirs))) == theirs


@pytest.fixture
def run(backend):
    def launch(kernel, *arguments, threads=1):
        kernel = credit.jit(kernel) if hasattr(kernel, "__code__") else kernel
        assert compile_kernel(kernel._source, kernel._take(arguments)[0], "sm_90").cubin
        kernel[1, threads](*arguments)

    return launch


def test_records_are_written_in_place_unless_they_are_inputs(run):
    def move(one, unchanged, others):
        unchanged.id = 9
        one.mass += others[0].place[1] + unchanged.id
        one["place"][0] = -1
        others[0].id = 4

    array, kept, others = particles(), particles(), particles()
    run(move, array[1], cuda.In(kept[0]), others.view(np.recarray))
    assert (array["mass"].tolist(), array["place"][1].tolist()) == ([2.5, 19.5], [-1, 8])
    assert (kept["id"][0], others["id"][0]) == (1, 4)


def test_threads_race_on_a_record():
    @credit.jit
    def weigh(particle):
        particle.mass = cuda.threadIdx.x

    with credit.simulate(), pytest.raises(credit.RaceError, match="particle"):
        weigh[1, 2](particles()[0])


def test_enumerations(run):
    @credit.jit
    def read(out, colour, shape, planet):
        out[0], out[1], out[2] = colour == Colour.RED, colour.value, shape + 1
        out[3] = planet.value[1]

    out = np.zeros(4)
    run(read, out, Colour.RED, Shape.DISC, Planet.MARS)
    assert out.tolist() == [1, 3, 3, 3.4]
    run(read, out, Colour.BLUE, Shape.DISC, Planet.EARTH)
    assert out.tolist() == [0, -7, 3, 6.4]


def test_dates_keep_their_units(run):
    @credit.jit
    def shift(dates, start, step):
        dates[0] = start + step

    dates, start = np.zeros(1, "M8[h]"), np.datetime64("2024-02-28T00")
    for step in (np.timedelta64(2, "D"), np.timedelta64(2, "h")):
        run(shift, dates, start, step)
        assert dates[0] == start + step


def test_string_arrays(run):
    def reverse(words, raw, out, raw_out):
        i = cuda.threadIdx.x
        out[i], raw_out[i] = words[1 - i], raw[1 - i]

    words, raw = np.array(["añ€", "b"]), np.array([b"x", b"yz"])
    run(reverse, words, raw, out := np.zeros_like(words), raw_out := np.zeros_like(raw), threads=2)
    assert (out.tolist(), raw_out.tolist()) == (["b", "añ€"], [b"yz", b"x"])


def test_a_misaligned_host_array_is_copied_unless_another_overlaps_it(run):
    @credit.jit
    def add(out, x):
        out[1] += x[0]

    shifted = np.ndarray(2, np.float64, np.zeros(3).view(np.uint8)[4:20])
    run(add, shifted, np.full(1, 7.0))
    assert shifted.tolist() == [0, 7]
    with pytest.raises(TypeError, match="out has elements that are not aligned"):
        add[1, 1](shifted, shifted)


def test_tuples_are_converted_to_their_declared_types(run):
    @credit.jit("void(float64[:], UniTuple(float32, 2))")
    def first(out, pair):
        out[0] = pair[0]

    run(first, out := np.zeros(1), (0.1, 2))
    assert out[0] == float(np.float32(0.1))


@credit.jit(types.void(types.CPointer(types.int32), types.int64))
def count(pointer, offset):
    pointer[cuda.threadIdx.x + offset] += 1


def test_a_pointer_takes_an_array_or_an_address(backend, run):
    x = np.zeros(4, np.int32)
    run(count, x, 0, threads=2)
    x = cuda.to_device(x) if backend == "gpu" else x
    address = x.__cuda_array_interface__["data"][0] if backend == "gpu" else x.ctypes.data
    for given in (address + 4, ctypes.c_void_p(address + 4)):
        run(count, given, 0, threads=3)
    assert [x[at] for at in range(4)] == [1, 3, 2, 2]


def test_the_simulator_checks_pointers():
    x = np.zeros(4, np.int32)
    with credit.simulate():
        for address, offset in ((x.ctypes.data + 8, 2), (x.ctypes.data, -1), (0, 0)):
            with pytest.raises(OutOfBoundsError):
                count[1, 1](address, offset)
        with pytest.raises(ValueError, match=r"pointer has the address 0x40, .* pass the array"):
            count[1, 1](64, 0)


@pytest.mark.parametrize("bad", [np.zeros(4, np.float32), np.zeros(4, np.int32)[::2], 1.5])
def test_what_is_no_pointer_is_refused(bad):
    with pytest.raises(TypeError, match="pass an address, or a contiguous array of int32"):
        count[1, 1](bad, 0)


def test_writes_through_records_pointers_and_structs_are_found():
    def write(colour, read, record, pointer, interval, unused):
        record.id = pointer[0] = interval.hits[0] = read.id

    values = Planet.MARS, particles()[0], particles()[0], np.zeros(1, np.int32)
    values += Interval(0, 1, np.zeros(1, np.int32)), np.zeros(1)
    kinds = list(map(typeof, values))
    kinds[3] = types.CPointer(types.int32)
    kernel = credit.jit([types.void(*kinds)], extensions=[Intervals()])(write)
    taken = kernel._take(values)[0]
    written = compile_kernel(kernel._source, taken, "sm_90").binary.written
    assert written == [3, 4, 7] and all(type(list(leaves(taken))[at]) is Buffer for at in written)


def test_an_extension_passes_its_own_type(run):
    def measure(out, interval):
        out[0] = interval.high - interval.low
        interval.hits[1] = 5

    interval, out = Interval(0.1, 2.0, np.zeros(2, np.int32)), np.zeros(1)
    run(credit.jit(cuda.jit(extensions=[Intervals()])(measure)), out, interval)
    assert (out[0], interval.hits[1]) == (2.0 - float(np.float32(0.1)), 5)


def test_extensions_run_from_the_last_and_may_be_added_later(backend):
    class Adding:
        def __init__(self, digit):
            self.digit = digit

        def prepare_args(self, ty, val, stream, retr):
            if ty != types.int64:
                return ty, val
            retr.append(lambda: seen.append(out[0]))
            return ty, 10 * val + self.digit

    @credit.jit
    def store(out, value):
        out[0] = value

    out, seen, launch = np.zeros(1), [], store[1, 1]
    launch(out, 1)
    store.extensions += [Adding(2), Adding(3)]
    launch(out, 1)
    assert seen == [132, 132]


@pytest.mark.parametrize("parts", [(1.0, 2.0), (1.0, 2.0, 3), (1.0, 2.0, np.zeros(1, np.int32), 4)])
def test_an_extension_must_fill_the_data_model(parts):
    wrong = SimpleNamespace(prepare_args=lambda ty, val, **_: (types.none, parts))
    with pytest.raises(TypeError, match="an extension turns interval into"):
        credit.jit(extensions=[wrong])(lambda interval: None)[1, 1](Interval(0, 1, None))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Interval(0, 1, None), "a is a Interval; .* give the kernel an extension"),
        (enum.Enum("Mixed", {"A": 1, "B": 2.5}).A, "a is a member of Mixed"),
        (enum.Enum("Text", {"A": "a"}).A, r"a\.value is a str"),
        (np.longdouble(1), "a is a longdouble"),
        (np.array(["a"], ">U1"), "Numba lacks"),
    ],
)
def test_what_numba_cannot_take_is_refused(value, message):
    with pytest.raises(TypeError, match=message):
        credit.jit(lambda a: None)[1, 1](value)


def test_line_information_breaks_no_kernel(run, monkeypatch):
    def lengths(out, empty):
        out[0] = len(empty)

    def allocate(x):
        x[0, 0] = x.copy()[1, 1] + x.sum()

    run(lengths, out := np.zeros(1), ((), ()))
    assert out[0] == 2
    monkeypatch.setattr(config, "CUDA_ENABLE_NRT", True)
    assert compile_kernel(credit.jit(allocate)._source, (types.float32[:, ::1],), "sm_90").cubin


@credit.jit("int64(int64)", device=True)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@credit.jit(device=True)
def factorial(n):
    if n < 2:
        return 1
    return n * factorial(n - 1)


@credit.jit(device=True, inline="always")
def scratch(length):
    return cuda.local.array(length, types.int64)


def test_recursion_and_inlining(run):
    def kernel(out):
        local = scratch(2)
        local[0], local[1] = fibonacci(10), factorial(len(out) + 3)
        out[0], out[1] = local[0], local[1]

    run(kernel, out := np.zeros(2))
    assert out.tolist() == [55, 120]


@pytest.mark.parametrize("inline", [True, False])
def test_inline_may_be_a_bool(run, inline):
    twice = credit.jit(device=True, inline=inline)(lambda value: 2 * value)

    def kernel(out):
        out[0] = twice(out[0])

    run(kernel, out := np.ones(1))
    assert out[0] == 2


def test_recursion_that_numba_cannot_compile_is_explained():
    def kernel(out):
        out[0] = factorial(np.int8(out[0]))

    with pytest.raises(TypeError, match=r"calls itself with other types.*give it a signature"):
        credit.jit(kernel).ptx(np.zeros(1))


def seven():
    return -1


@extending.overload(seven, target="cuda")
def seven_on_the_gpu():
    return lambda: 7


@extending.overload_attribute(IntervalType, "width", target="cuda")
def width(interval):
    return lambda interval: interval.high - interval.low


def test_overloads(run):
    @credit.jit(extensions=[Intervals()])
    def kernel(out, interval):
        out[0], out[1] = seven(), interval.width

    run(kernel, out := np.zeros(2), Interval(1, 4, np.zeros(1, np.int32)))
    assert out.tolist() == [7, 3]


def test_numbas_bfloat16(run):
    @credit.jit(types.void(types.float64[:], types.bfloat16[:], types.bfloat16))
    def kernel(out, x, step):
        x[1] = x[0] + step
        out[0] = types.float32(x[1] * types.bfloat16(3.0))

    x = np.array([256, 0], ml_dtypes.bfloat16)
    run(kernel, out := np.zeros(1), x, 3.01)
    assert (x[1], out[0]) == (260, 780)
