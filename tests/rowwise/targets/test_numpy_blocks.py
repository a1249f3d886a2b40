"""The NumPy route on many blocks and threads."""

import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch import threads
from credit_numba.errors import ArgumentError
from credit_numba.kernel.nested import leaves
from credit_numba.rowwise.frontend.chunks import Chunks
from credit_numba.rowwise.targets.numpy import blocks, function
from credit_numba.testing.memory import lay_out
from tests.cases.forms import FULLEST, SELECTIONS, each_of
from tests.support.routes import without_kernels  # noqa: F401


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 512)
    monkeypatch.setattr(threads, "core_count", lambda: 3)


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def peak_bytes(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("leading", [(), (0, 3), (7,), (3, 5), (2, 1, 9), (4, 3, 2)])
@pytest.mark.parametrize("most", [1, 2, 4, 7, 100])
def test_chunks_take_each_row_once_and_in_order(leading, most):
    numbers = np.arange(np.prod(leading, dtype=int)).reshape(leading)
    chunks = Chunks(leading, most)
    for chunk in chunks:
        assert numbers[chunk.slices].shape == chunk.shape and numbers[chunk.slices].size <= most
        assert numbers[chunk.slices].ravel().tolist() == list(range(chunk.rows.start, chunk.rows.stop))
    assert [row for chunk in chunks for row in numbers[chunk.slices].ravel()] == list(range(numbers.size))
    assert {chunk.shape for chunk in chunks.samples} == {chunk.shape for chunk in chunks}


@each_of(FULLEST + SELECTIONS)
def test_every_op_in_tiles_of_one_row(form, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 80)
    sample = form.sample(44)
    views = ["padded rows", "fortran", "reversed columns"]
    form.check(
        form({name: lay_out(sample[name], views[at % 3]) for at, name in enumerate(sample)}),
        form.expected(sample),
    )


@pytest.mark.parametrize("shape", [(), (1,), (20,), (5, 1, 1), (1, 60, 1), (5, 1, 20), (60, 20), (5, 60, 20)])
def test_sums_over_rows_have_the_same_bits_on_any_number_of_cores(shape, monkeypatch):
    x, dy, w = normal(5, 60, 20), normal(5, 60, 20, seed=1), normal(*shape, seed=2)
    gradient = credit.grad(credit.rowwise(lambda x, w: np.sin(x * w)), "w")
    found = []
    for cores in (1, 2, 7):
        monkeypatch.setattr(threads, "core_count", lambda cores=cores: cores)
        found.append(gradient(x, w, upstream=dy))
    assert found[0].tobytes() == found[1].tobytes() == found[2].tobytes()
    padded = (1,) * (3 - len(shape)) + shape
    summed = tuple(axis for axis in range(3) if padded[axis] == 1)
    np.testing.assert_allclose(found[0], (dy * x * np.cos(x * w)).sum(summed).reshape(shape), atol=1e-11)


def test_one_wide_row_has_the_same_bits_on_any_number_of_cores(monkeypatch):
    def body(x):
        return np.where(x > 0, x, x.mean()) / np.exp(x).sum() - x.max()

    x, found = normal(3001), []
    for cores in (1, 5):
        monkeypatch.setattr(threads, "core_count", lambda cores=cores: cores)
        found.append(credit.rowwise(body)(x))
    assert (
        "tiles of rows and columns, on up to 5 threads" in credit.rowwise(body).explain(x).as_dict()["runs"]
    )
    assert found[0].tobytes() == found[1].tobytes()
    np.testing.assert_allclose(found[0], body(x), rtol=1e-13)


def test_results_are_consumed_in_order():
    consumed = []
    tasks = threads.Tasks(3, consumed.append)
    for number in (2, 0, 1):
        tasks.finish(number, number)
    assert consumed == [0, 1, 2]


def test_random_numbers_do_not_depend_on_the_blocks(monkeypatch):
    def noisy(x, seed):
        return x + credit.default_rng(seed).normal(size=len(x))

    x = normal(4, 9, 30)
    in_blocks = credit.rowwise(noisy)(x, 5)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**20)
    np.testing.assert_array_equal(in_blocks, credit.rowwise(noisy)(x, 5))


@pytest.mark.parametrize(("shape", "axis"), [((700, 3), -1), ((40, 300), 0), ((3, 20, 300), 1)])
def test_loops_that_run_down_the_columns(shape, axis):
    x = normal(*shape)
    np.testing.assert_allclose(ops.softmax(x, axis=axis), softmax(x, axis), rtol=1e-13)


@pytest.mark.parametrize("columns", [5, 128])
@pytest.mark.parametrize("kind", ["new", "in place", "gradient"])
def test_a_tall_array_along_its_first_axis_needs_little_memory(kind, columns, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**15)
    monkeypatch.setattr(blocks, "_MOST_HELD_BLOCKS", 4)
    monkeypatch.setattr(threads, "core_count", lambda: 1)
    x, dy = normal(2**19 // columns, columns), normal(2**19 // columns, columns, seed=1)
    y = x.copy()

    def call():
        if kind == "gradient":
            return credit.grad(ops.softmax)(x, upstream=dy, axis=0)
        y[...] = x
        return ops.softmax(y, axis=0, out=y if kind == "in place" else None)

    p = softmax(x, 0)
    expected = p * (dy - (p * dy).sum(0)) if kind == "gradient" else p
    np.testing.assert_allclose(call(), expected, rtol=1e-9, atol=1e-18)
    assert peak_bytes(call) - x.nbytes * (kind != "in place") < max(x.nbytes / 5, 4 * x[:, 0].nbytes)


@pytest.mark.parametrize(("shape", "axis"), [((128, 256), -1), ((256, 128), 0), ((2**15,), -1)])
def test_the_gradient_of_a_long_function_takes_smaller_blocks(shape, axis, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**16)
    monkeypatch.setattr(threads, "core_count", lambda: 1)
    for module in (blocks, function):
        monkeypatch.setattr(module, "MOST_TEMPORARIES", 8)

    def chain(x):
        for _ in range(40):
            x = np.where(x > 0, np.sin(x), x)  # `where` has no buffer
        return x

    x, gradient = abs(normal(*shape, dtype=np.float32)) % 3, credit.grad(credit.rowwise(chain))
    value, expected = x.astype(np.float64), 1.0
    for _ in range(40):
        value, expected = np.sin(value), expected * np.cos(value)
    np.testing.assert_allclose(gradient(x, upstream=1.0, axis=axis), expected, rtol=1e-3, atol=1e-6)
    assert peak_bytes(lambda: gradient(x, upstream=1.0, axis=axis)) - x.nbytes < 16 * 2**16


def test_batch_invariant_rows_have_the_same_bits_alone():
    x, invariant = np.asfortranarray(normal(300, 15)), credit.Schedule(batch_invariant=True)
    alone = [ops.layer_norm(row, schedule=invariant) for row in x[:30]]
    np.testing.assert_array_equal(ops.layer_norm(x, schedule=invariant)[:30], alone)


def test_an_unusual_row_changes_no_other():
    x = normal(12, 30, dtype=np.float32)
    usual = ops.layer_norm(x)
    x[5] *= np.float32(2**100)
    found = ops.layer_norm(x)
    np.testing.assert_array_equal(np.delete(found, 5, 0), np.delete(usual, 5, 0))
    np.testing.assert_allclose(found[5], usual[5], atol=1e-4)


def test_a_view_of_a_temporary_outlives_it():
    def body(x):
        inner = (x * 2)[..., 1:]
        return (x + 1) * (x - 1), inner, np.sin(x)[..., ::-1]

    x = normal(20, 9)
    for found, expected in zip(credit.rowwise(body)(x), body(x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-15)


def test_results_that_replace_inputs():
    def body(x, y):
        return x * 2 + y, x[..., ::-1], x * 3

    x, y = normal(20, 30), normal(20, 30, seed=1)
    expected = [each.copy() for each in body(x, y)]
    found = credit.rowwise(body)(x, y, out=(x, y, None))
    assert found[0] is x and found[1] is y
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_out_is_another_map_of_the_inputs_file(library, tmp_path):
    def body(x):
        return np.exp(x) / np.exp(x).sum() + x

    np.save(tmp_path / "x.npy", x := normal(20, 30))
    source, out = (np.load(tmp_path / "x.npy", "r+") for _ in range(2))
    given = np.asarray if library == "numpy" else pytest.importorskip("torch").from_numpy
    credit.rowwise(body)(given(source), out=given(out))
    np.testing.assert_allclose(out, softmax(x) + x, rtol=1e-13)
    expected = out[:, ::-1].copy()
    credit.rowwise(lambda x: x[::-1])(given(source), out=given(out))
    np.testing.assert_array_equal(out, expected)


def test_a_failed_check_in_the_last_block_leaves_out_as_it_was():
    x = np.tile(np.arange(30)[::-1], (20, 1))
    x[-1, -1] = 99
    before = x.copy()
    with pytest.raises(ArgumentError, match="outside"):
        credit.rowwise(lambda x: x + x[x.argmax() + 1])(x, out=x)
    np.testing.assert_array_equal(x, before)


@pytest.mark.filterwarnings("error")
def test_errstate_is_neither_heeded_nor_changed():
    with np.errstate(all="raise"):
        assert np.isposinf(credit.rowwise(lambda x: 1 / x)(np.zeros((200, 30)))).all()
        assert set(np.geterr().values()) == {"raise"}
    before = np.getbufsize()
    ops.softmax(normal(1, 2000))
    assert np.getbufsize() == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_failure_stops_every_thread(failure, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    write, visits, has_failed = function._write, [], threading.Event()

    def failing(*arguments):
        visits.append(None)
        if threading.current_thread() is threading.main_thread():
            has_failed.wait(60)
        elif len(visits) <= 3 and not has_failed.is_set():
            has_failed.set()
            if failure is MemoryError:
                raise MemoryError
            signal.raise_signal(signal.SIGINT)
        write(*arguments)

    monkeypatch.setattr(function, "_write", failing)
    monkeypatch.setattr(threads, "core_count", lambda: 2)
    before = threading.enumerate()
    with pytest.raises(failure):
        ops.logsumexp(np.broadcast_to(normal(50_000, 1), (50_000, 128)))
    assert threading.enumerate() == before and not threads._working
    assert len(visits) < 50_000


def test_calls_from_a_pool_share_the_cores():
    """Three threads are at work in one call, so a second call starts no more."""
    all_started, has_ended, seen = threading.Barrier(4), threading.Event(), []

    def hold():
        all_started.wait(60)
        has_ended.wait(60)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(threads.run_on_threads, hold, threads.Tasks(9, print), 9)
        all_started.wait(60)
        threads.run_on_threads(lambda: seen.append(threading.current_thread()), threads.Tasks(9, print), 9)
        has_ended.set()
        first.result()
        x = normal(8, 40, 30)
        np.testing.assert_allclose(list(pool.map(ops.softmax, x)), softmax(x), rtol=1e-13)
    assert seen == [threading.current_thread()]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_all_the_cores(monkeypatch):
    x = normal(40, 30)
    expected = ops.softmax(x)
    threads._working.add(busy := threading.Thread())
    if not (child := os.fork()):
        os._exit(int(bool(threads._working) or not np.array_equal(ops.softmax(x), expected)))
    threads._working.remove(busy)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("variable", "quota", "cores"), [("", "max 100", 8), ("3,1", "", 3), ("0", "150 100", 2)]
)
def test_the_cores_that_a_process_may_use(variable, quota, cores, monkeypatch, tmp_path):
    monkeypatch.undo()
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    monkeypatch.setattr(threads, "_CPU_QUOTA", tmp_path / "cpu.max")
    threads._CPU_QUOTA.write_text(quota)
    assert threads.core_count() == cores


def chain(x, w, dy):
    y = x
    for _ in range(25):
        y = np.where(y > 0, y * w, y) + dy
    return y


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w, dy: ops.softmax(x),
        lambda x, w, dy: credit.grad(ops.layer_norm, ("x", "weight"))(x, w, upstream=dy),
        lambda x, w, dy: credit.grad(ops.layer_norm_backward, "dy")(x, dy[:, :1], w, upstream=dy),
        credit.rowwise(chain),
    ],
)
def test_memory_beyond_the_results_is_a_few_blocks(call, monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**14)
    whole = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (4, 513, 300))
    whole[...] = normal(*whole.shape)
    x, w, dy = whole[:, :-1, 1:], normal(299, dtype=np.float32), np.asfortranarray(whole[:, 1:, 1:])
    results = sum(each.nbytes for each in leaves(call(x, w, dy)))
    assert peak_bytes(lambda: call(x, w, dy)) - results < x.nbytes / 4


@pytest.mark.parametrize(
    "call",
    [
        credit.rowwise(lambda x, i: x[i].sum()),
        lambda x, i: ops.cross_entropy(np.broadcast_to(x[:2], (*i.shape, 2)), i),
    ],
)
def test_values_are_checked_in_little_memory(call, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**15)
    x, indices = normal(8), np.ones((2048, 1024), np.int8)
    assert peak_bytes(lambda: call(x, indices)) < indices.nbytes
    for bad in (9, -9):
        indices[-1, -1] = bad
        with pytest.raises(ArgumentError, match=f"holds {bad},"):
            call(x, indices)
