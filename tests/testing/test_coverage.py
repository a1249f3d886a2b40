"""`check_kernel` follows the launch, has Numba compile the kernel, takes pipelines, and says what it ran."""

import numpy as np
import pytest
from numba import cuda, float32
from numba.core.errors import TypingError

import credit_numba as credit
from credit_numba import sync
from credit_numba.errors import DeviceError
from credit_numba.kernel.launch import Launch, as_dim3
from credit_numba.testing import In, InOut, Out, check_kernel, kernels
from credit_numba.testing.reach import telling_lengths


def printed_case(error):
    return eval(error.__notes__[-1].partition("replay=")[2], {"np": np})


@credit.jit(cluster=4)
def row_total(x, out, blocks_counted):
    row, rank = credit.cluster.index()[0], credit.cluster.rank()
    totals = cuda.shared.array(1, float32)
    if cuda.threadIdx.x == 0:
        totals[0] = 0
        for start in range(32 * rank, x.shape[1], 128):
            for column in range(start, min(start + 32, x.shape[1])):
                totals[0] += x[row, column]
    credit.cluster.sync()
    if cuda.threadIdx.x == 0 and rank == 0:
        out[row] = 0
        for peer in range(blocks_counted):
            out[row] += credit.cluster.map(totals, peer)[0]
    credit.cluster.sync()


def check_total(blocks_counted, **options):
    arguments = In("rows", "n", values="positive"), Out("rows"), blocks_counted
    options = {"launch": lambda rows: (4 * rows, 32), "examples": 1} | options
    return check_kernel(row_total, lambda x, _: x.sum(-1), *arguments, **options)


def test_a_dropped_fourth_block_is_found_on_every_seed():
    for seed in range(20):
        with pytest.raises(AssertionError, match="out is") as found:
            check_total(3, seed=seed, sizes={"rows": 1}, examples=2)
        assert printed_case(found.value)["sizes"] == {"rows": 1, "n": 97}
    with pytest.raises(AssertionError, match="out is"):
        check_total(3, sizes={"rows": 1}, replay=printed_case(found.value))


def test_one_size_is_long_at_a_time_and_a_given_size_is_kept():
    covered = check_total(4)
    assert covered.sizes == {"rows": [1, 2, 7], "n": [1, 2, 31, 32, 33, 69, 127, 128, 129, 261, 515]}
    assert all(min(case["sizes"].values()) <= 2 for case in covered.cases)
    assert check_total(3, sizes={"n": 96, "rows": 1}).sizes == {"rows": [1], "n": [96]}


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (lambda n: (-(-n // 1000), 64), [999, 1000, 1001, 2005]),
        (lambda n: (min(-(-n // 64), 6), 64), [63, 64, 65, 133, 383, 384, 385, 773]),
        (lambda n: (3, 64), [63, 64, 65, 133, 191, 192, 193, 259, 389]),
        (lambda n: (1, min(n, 256)), [255, 256, 257, 517, 1027]),
        (lambda n: (1, (16, 8)), [15, 16, 17, 37, 67]),
    ],
    ids=["a tile for each block", "a capped grid", "a fixed grid", "a growing block", "a square block"],
)
def test_the_lengths_that_a_launch_calls_for(launch, expected):
    def launches_at(length):
        return [Launch(*(as_dim3("size", each) for each in launch(length)))] if length < 10_000 else []

    assert telling_lengths(launches_at, []) == expected


@credit.jit(device=True)
def clipped(value):
    if value > 100:
        return float32(100)
    return value


@credit.jit
def clip(x, out):
    for i in range(cuda.threadIdx.x, len(x), cuda.blockDim.x):
        out[i] = clipped(x[i])


def check_clip(**options):
    options = {"launch": (1, 8), "examples": 1} | options
    return check_kernel(clip, lambda x: x, keywords={"out": Out("n"), "x": In("n")}, **options)


def test_a_length_that_the_launch_refuses_is_not_tried():
    assert check_clip(launch=lambda n: (1, 512 * n)).sizes == {"n": [1]}


def test_the_report():
    covered = check_clip(simulator={"max_elements": 50})
    assert str(covered).splitlines() == [
        "clip passed 5 cases in the simulator",
        "  n: 5 values from 1 to 21; not 35, which would be too large",
        "  blocks: 1",
        "  threads per block: 8",
        "  dtypes: float32",
        "  values: normal",
        "  layouts: dense",
        "  interleavings: 1",
        "  signatures compiled: 1",
    ]
    (missed,) = covered.missed_lines()
    assert missed == f"{__file__}:{clipped.py_func.__code__.co_firstlineno + 3}: return float32(100)"
    assert check_clip(replay=covered.cases[-1]).sizes == {"n": [21]}


@credit.jit
def swap(x):
    cuda.atomic.exch(x, 0, x[0] + 1)


def check_swap(dtypes):
    return check_kernel(swap, lambda x: x + 1, InOut(1), launch=(1, 1), dtypes=dtypes, examples=8)


def test_a_kernel_that_numba_rejects_fails():
    assert check_swap(["int32", "int64"]).signatures == 2
    with pytest.raises(TypingError, match="exch") as found:
        check_swap(["int32", "float32"])
    assert printed_case(found.value)["dtype"] == "float32"


def test_with_no_toolkit_it_says_that_nothing_was_compiled(monkeypatch):
    def no_compiler(*arguments):
        raise DeviceError("compiling needs NVVM")

    monkeypatch.setattr(kernels, "compile_kernel", no_compiler)
    with pytest.warns(RuntimeWarning, match="swap was not compiled to PTX: compiling needs NVVM"):
        covered = check_swap("int32")
    assert covered.signatures is None
    assert "none, for want of a CUDA toolkit" in str(covered)


@credit.jit
def mirror(stage, x, out, waits):
    row, _ = stage.tile()
    if waits:
        stage.wait(x, len(x) - 1 - row, 0)
    out[row, cuda.threadIdx.x] = 2 * x[len(x) - 1 - row, cuda.threadIdx.x]
    stage.post(row, 0)


def mirrors(rows):
    first = sync.Stage(mirror, ["x", "h", "waits"], (rows, 1), 4)
    second = sync.Stage(mirror, ["h", "y", "waits"], (rows, 1), 4)
    return sync.Pipeline([first, second], [sync.Dependency(first, "h", second)])


def check_mirrors(pipeline, rows, waits, **options):
    described = {"x": In(rows, 4), "h": Out(rows, 4), "y": Out(rows, 4), "waits": waits}
    return check_kernel(pipeline, lambda x, waits: (None, 4 * x), keywords=described, examples=3, **options)


@pytest.fixture
def compiled(monkeypatch):
    """A stage takes seconds to compile, and the manual's example does that."""
    names = set()
    monkeypatch.setattr(kernels, "compile_kernel", lambda source, *_: names.add(source.function.__name__))
    return names


def test_a_pipeline_passes_and_one_that_skips_a_wait_races_on_every_seed(compiled):
    pipeline = mirrors(2)
    covered = check_mirrors(pipeline, 2, True)
    assert (len(covered.cases), covered.missed_lines()) == (3, [])
    assert compiled == {"mirror"}
    for seed in range(20):
        with pytest.raises(credit.RaceError, match=r"data race on \w+\["):
            check_mirrors(pipeline, 2, False, replay=covered.cases[0] | {"interleaving": seed})


def test_a_function_of_the_sizes_may_make_the_pipeline(compiled):
    assert max(check_mirrors(mirrors, "rows", True).sizes["rows"]) >= 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check_mirrors(mirrors(2), 2, True, launch=(1, 1)), "leave out launch"),
        (lambda: check_mirrors(lambda: 3, 2, True), "returned 3; return a sync.Pipeline"),
        (lambda: check_kernel(mirrors(2), abs, In(2, 4)), "takes its arguments by name"),
        (lambda: check_kernel(mirrors(2), abs, keywords={"y": Out(2, 4)}), "the pipeline takes x, h"),
        (lambda: check_kernel(clip, abs, In("n"), Out("n")), "launch is None"),
        (lambda: check_clip(launch=(1,)), "the configuration is"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(credit.CreditError, match=message):
        call()
