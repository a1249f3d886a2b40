import numpy as np
import pytest
from hypothesis import strategies as st
from numba import cuda, float32

import credit_numba as credit
from credit_numba.errors import ArgumentError, DeviceError, OutOfBoundsError
from credit_numba.gpu import driver
from credit_numba.testing import In, InOut, Out, check_kernel


def blocks_of_32(n):
    return -(-n // 32), 32


@credit.jit
def double(x, out):
    i = cuda.grid(1)
    if i < len(x):
        out[i] = 2 * x[i]


@credit.jit
def skips_the_tail(x, out):
    i = cuda.grid(1)
    if i < len(x) and (i < 40 or i < len(x) // 4 * 4):
        out[i] = 2 * x[i]


@credit.jit
def overruns(x, out):
    out[cuda.grid(1)] = 2 * x[cuda.grid(1)]


@credit.jit
def races(x, out):
    tile = cuda.shared.array(1, float32)
    i = cuda.grid(1)
    if i < len(x):
        tile[0] = x[i]
        out[i] = 2 * tile[0]


@credit.jit
def hangs(x, out):
    double(x, out)
    if cuda.grid(1) == 5 and len(x) > 5:
        credit.cluster.wait()


@credit.jit
def overwrites(x, out):
    i = cuda.grid(1)
    if i < len(x):
        out[i] = 2 * x[i]
        x[i] = 0


@credit.jit
def idle(x, out):
    pass


def check(kernel=double, reference=lambda x: 2 * x, *arguments, **options):
    options = {"launch": blocks_of_32, "sizes": {"n": range(1, 100)}} | options
    check_kernel(kernel, reference, *(arguments or (In("n"), Out("n"))), **options)


def printed_case(error):
    return eval(error.__notes__[-1].partition("replay=")[2], {"np": np})


def test_a_right_kernel_passes(backend, assembled):
    check(values="all", layouts="all", backend=backend, sizes=None, examples=15)


@pytest.mark.parametrize(
    ("kernel", "error", "message", "smallest"),
    [
        (skips_the_tail, AssertionError, r"out is wrong in \d of", range(41, 48)),
        (overruns, OutOfBoundsError, "x", [1]),
        (races, credit.RaceError, "data race on tile", [2]),
        (hangs, credit.DeadlockError, "no arrive before it", [6]),
        (overwrites, AssertionError, "the input x was overwritten", [1]),
        (idle, AssertionError, "nan, where the reference has", [1]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_failure_shrinks_and_replays(kernel, error, message, smallest):
    with pytest.raises(error, match=message) as found:
        check(kernel, layouts="all", dtypes="all")
    case = printed_case(found.value)
    assert case["sizes"]["n"] in smallest
    assert (case["dtype"], case["arguments"]["x"]["layout"]) == ("float32", "dense")
    with pytest.raises(error) as replayed:
        check(kernel, replay=case)
    assert str(replayed.value) == str(found.value)
    check(double, replay=case)


def test_a_wrong_value_is_found_on_either_backend(backend, assembled):
    with pytest.raises(AssertionError, match="out is wrong"):
        check(skips_the_tail, backend=backend)


def test_every_kind_of_argument(backend, assembled):
    @credit.jit
    def update(total, x, table, scale, n, scratch, count):
        i = cuda.grid(1)
        if i < n:
            scratch[i] = scale * table[x[i, 1]]
            total[i] += scratch[i]
            cuda.atomic.add(count, cuda.blockIdx.x, 1)

    def reference(total, x, table, scale, n):
        return total + scale * table[x[:, 1]], None, np.bincount(np.arange(n) // 32)

    arguments = InOut("n"), In("n", 2, dtype=np.int32, values=range(3)), np.float32([1, 10, 100])
    outputs = Out("n"), Out(lambda n: -(-n // 32), dtype=np.int32, fill=0)
    check(update, reference, *arguments, st.floats(1, 2), lambda n: n, *outputs, backend=backend, examples=10)


def test_drawn_values_are_printed_as_code():
    @credit.jit
    def ignores(values, out):
        out[0] = 0

    awkward = st.just((-np.inf, np.float32("nan"), np.int8([1, 2])))
    with pytest.raises(AssertionError) as found:
        check(ignores, lambda values: [1], awkward, Out(1), launch=(1, 1))
    drawn = printed_case(found.value)["arguments"]["values"]
    assert repr(drawn) == "(-inf, np.float32(nan), array([1, 2], dtype=int8))"


def test_the_seed_picks_the_cases():
    def inputs(seed):
        seen = []
        check(double, lambda x: (seen.append(x.tolist()), 2 * x)[1], seed=seed, examples=8)
        return seen

    assert len(inputs(0)) == 8
    assert inputs(0) == inputs(0) != inputs(1)


def test_a_sum_that_cancels_passes_unless_the_tolerance_is_given():
    @credit.jit
    def total(x, out):
        running = float32(0)
        for value in x:
            running += value
        out[0] = running

    def nearly_cancelling(random, shape):
        x = random.standard_normal(shape)
        return x - x.mean() + 1e-4

    arguments = total, lambda x: x.sum(keepdims=True), In(64, values=nearly_cancelling), Out(1)
    check(*arguments, launch=(1, 1))
    with pytest.raises(AssertionError, match="in norm"):
        check(*arguments, launch=(1, 1), tolerance=1e-5)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((idle, lambda x: x * np.nan), {}, "no case tested out"),
        ((idle, lambda x: 0 * x, In("n"), Out("n", fill=0)), {}, "no case tested out"),
        ((idle, lambda x, out: out, In("n"), InOut("n")), {}, "no case tested out"),
        ((idle,), {"sizes": {"n": 0}, "launch": (1, 1)}, "no case tested out"),
        ((idle, lambda x: None), {}, "reference returned nothing"),
        ((idle, lambda x, y: x, In("n"), In("n")), {}, "nothing would be compared"),
        ((), {"examples": 0}, "examples is 0"),
        ((), {"tolerance": 1}, "tolerance is 1"),
        ((), {"sizes": {"n": st.nothing()}}, "no case could be drawn"),
        ((), {"simulator": {"checks": False}}, "the checks stay on"),
    ],
)
def test_a_check_that_cannot_fail_is_refused(arguments, options, message):
    with pytest.raises(ArgumentError, match=message):
        check(*arguments, **{"examples": 3} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check(np.sum), "pass one decorated with credit.jit"),
        (lambda: check(double, double), "plain NumPy function"),
        (lambda: check(double, abs, Out("n")), "missing a required argument: 'out'"),
        (lambda: check(double, lambda x: (x, x)), "returned 2 values for out"),
        (lambda: check(launch=32), "launch is 32"),
        (lambda: check(launch=lambda m: (m, 1)), r"asks for m, which is no size of this check \(it has n\)"),
        (lambda: check(sizes={"n": -1}), r"sizes\['n'\] is -1"),
        (lambda: check(layouts="diagonal"), "layouts is 'diagonal'"),
        (lambda: check(backend="cpu"), "backend is 'cpu'"),
        (lambda: check(replay={"n": 3}), "no case of this check"),
        (lambda: In(("n", 3)), "each as its own argument"),
        (lambda: check(double, abs, In("n", values=lambda random: 1), Out("n")), r"shape \(\); return one"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(credit.CreditError, match=message):
        call()


def test_the_gpu_is_never_quietly_replaced(monkeypatch):
    with credit.simulate(), pytest.raises(ArgumentError, match="inside credit"):
        check(backend="gpu")
    monkeypatch.setattr(driver, "device_count", lambda: 0)
    with pytest.raises(DeviceError, match="finds no GPU"):
        check(backend="gpu")
