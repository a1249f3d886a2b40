"""A `Copy` moves each band once its tiles are posted, never sooner, and never waits for ever."""

import gc
import re
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver as cu
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.gpu import driver
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.kernel.buffer import blank
from credit_numba.matmul.stage import MatmulStage, Shape
from credit_numba.matmul.variant import Tiling
from credit_numba.sync import destinations, kernels, launching, semaphores
from credit_numba.testing import assert_close
from tests.dispatch.launch_cache.test_shortcuts import full_calls  # noqa: F401
from tests.matmul.support import assert_is_product, normal
from tests.support import fake_driver
from tests.support.fake_driver import fake  # noqa: F401
from tests.sync.kernels import BLOCK, SIDE, double, poison, whole_numbers
from tests.sync.test_faults import on_gpu
from tests.sync.test_pipelines import devices, modes, orders
from tests.sync.test_reports import at, no_post, posts_early, says, skips_a_post

# ruff: noqa: F811
MAIN = 0x77


@credit.jit
def ragged_double(stage, x, y, delay):
    row, column = stage.tile()
    i, j = row * SIDE + cuda.threadIdx.y, column * SIDE + cuda.threadIdx.x
    if i < y.shape[0] and j < y.shape[1]:
        y[i, j] = 2 * x[i, j]
    stage.post(row, column)


@credit.jit
def posts_twice(stage, x, y, delay):
    row, column = stage.tile()
    stage.post(row, column)
    stage.post(row, column)


def covering(y):
    return -(-y.shape[0] // SIDE), -(-y.shape[1] // SIDE)


def sending(kernel=ragged_double, order=sync.row_major, tile_rows=SIDE, bands=16, **options):
    first = sync.Stage(kernel, ["x", "y", "delay"], covering, BLOCK, order=order, name="first")
    copy = sync.Copy("y", "host", tile_rows, bands=bands)
    return sync.Pipeline([copy, first], [sync.Dependency(first, "y", copy)], **options)


def simulated(pipeline, shape=(4, 4), device=(), **given):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    named = {name: np.full_like(x, np.nan) for name in pipeline._names} | {"x": x} | given
    if "delay" in named:
        named["delay"] = 0
    with credit.simulate(**dict(device)):
        pipeline(**named)
    return SimpleNamespace(**named)


@settings(max_examples=25)
@given(st.tuples(st.integers(0, 11), st.integers(0, 5)), orders, st.integers(1, 7), modes, devices)
def test_every_element_arrives(shape, order, bands, mode, device):
    arrays = simulated(sending(order=order, bands=bands, launch=mode), shape, device)
    np.testing.assert_array_equal(arrays.host, 2 * arrays.x.astype(np.float64))


@pytest.mark.parametrize(("launch", "places"), [("streams", 1), ("streams", 3), ("dependent", None)])
def test_two_copies_beside_a_consumer(launch, places):
    first, second = (sync.Stage(double, [*pair, "delay"], (2, 2), BLOCK) for pair in ("xh", "hy"))
    copies = sync.Copy("h", "early", SIDE), sync.Copy("y", "late", SIDE)
    edges = [(first, "h", copies[0]), (first, "h", second), (second, "y", copies[1])]
    pipeline = sync.Pipeline(
        [first, *copies, second], [sync.Dependency(*each) for each in edges], launch=launch
    )
    arrays = simulated(pipeline, device={"resident_blocks": places})
    np.testing.assert_array_equal((arrays.early, arrays.late), (2 * arrays.x, 4 * arrays.x))


@pytest.mark.parametrize(("shape", "axes"), [((5, 3), (0, 1)), ((2, 3, 4), (1, 0, 2)), ((7,), (0,))])
def test_after_a_row_function(shape, axes):
    function = credit.rowwise(lambda x: (x - x.mean(), x.max()))
    rows = sync.RowStage(function, ["x"], ["y", "top"])
    copies = sync.Copy("y", "host", bands=4), sync.Copy("top", "tops")
    pipeline = sync.Pipeline([rows, *copies], [sync.Dependency(rows, each.source, each) for each in copies])
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32).transpose(axes)
    (y, host), (top, tops) = ([np.empty(each, np.float32) for _ in "ab"] for each in (x.shape, x.shape[:-1]))
    with credit.simulate():
        pipeline(x=x, y=y, top=top, host=host, tops=tops)
    assert_close(host, x - x.mean(-1, np.float64, keepdims=True))
    np.testing.assert_array_equal(tops, x.max(-1))


def test_after_a_row_function_whose_rows_have_several_axes():
    rows, copy = (
        sync.RowStage(credit.rowwise(lambda x: np.stack([x, -x])), ["x"], ["y"]),
        sync.Copy("y", "host"),
    )
    y, host = np.zeros((2, 3, 2, 4), np.float32)
    x = simulated(sync.Pipeline([rows, copy], [sync.Dependency(rows, "y", copy)]), (3, 4), y=y, host=host).x
    np.testing.assert_array_equal(host, np.stack([x, -x], 1))


def after_a_product(m, n, k, tiling):
    product = MatmulStage("product", ("a", "w", "c", "sums"), Shape(m, n, k), tiling, sync.row_major)
    copy = sync.Copy("c", "host", tiling.rows)
    return sync.Pipeline([product, copy], [sync.Dependency(product, "c", copy)])


def test_after_a_product_on_tensor_cores():
    (a, w), (c, host) = normal(70, 8, 16, np.float16), np.full((2, 70, 8), np.nan, np.float16)
    with credit.simulate():
        after_a_product(70, 8, 16, Tiling(64, 64, 1, 2))(a=a, w=w, c=c, sums=np.empty(0, "f4"), host=host)
    assert_is_product(host, a, w)


@pytest.mark.parametrize("launch", launching.MODES)
def test_a_forgotten_post_stops_the_work_and_copies_nothing(launch):
    host, pipeline = poison((2, 2)), sending(skips_a_post, launch=launch)
    with pytest.raises(credit.DeadlockError) as caught:
        simulated(pipeline, host=host)
    says(
        str(caught.value),
        "copy waited for the tiles in row 1 of y",
        r"did not post tile \(1, 1\)",
        "fix: in first",
    )
    assert np.isnan(host).all()


def test_extra_posts_stop_the_work():
    with pytest.raises(credit.DeadlockError, match=r"first posted too often(?s:.*)fix: post once"):
        simulated(sending(posts_twice))


@pytest.mark.parametrize("seed", range(3))
def test_races_with_a_copy(seed):
    with pytest.raises(credit.RaceError) as caught:
        simulated(sending(posts_early), device={"seed": seed})
    says(str(caught.value), r"race on y\[.*of first was posted before", at("posts_early", "stage.post("))
    with pytest.raises(credit.RaceError) as caught:
        simulated(sending(tile_rows=3), device={"seed": seed})
    says(
        str(caught.value), r"y\[2, 0\]: tile \(1, 0\) of first .* only for the tiles in row 0", "as tile_rows"
    )


def test_any_fault_releases_the_copies_before_its_trap(monkeypatch):
    released, store = {}, semaphores.store_release.meaning

    def note(array, index, value, scope):
        released[array.declaration.name, index] = value, scope
        store(array, index, value, scope)

    monkeypatch.setattr(semaphores.store_release, "meaning", note)
    first = sync.Stage(no_post, ["x", "h", "delay"], (2, 2), BLOCK)
    second, copy = sync.Stage(double, ["h", "y", "delay"], (2, 2), BLOCK), sync.Copy("y", "host", SIDE)
    edges = [sync.Dependency(second, "y", copy), sync.Dependency(first, "h", second)]
    pipeline = sync.Pipeline([first, second, copy], edges)
    with pytest.raises(credit.DeadlockError, match="every block of no_post has exited"):
        simulated(pipeline)
    (bands,) = pipeline._at(()).tables.bands
    assert len(bands) == 2
    for semaphore, posts, *_ in bands:
        value, scope = released["context.counters", semaphore]
        assert posts < value < 2**31 and scope == "system"


def test_posts_reach_the_copy_engine_and_the_check_links():
    x = poison((2, 2))
    (stage,) = sending(double).ptx(x=x, y=x.copy(), host=x.copy(), delay=0)
    assert stage.count("red.release.sys") and "red.release.gpu" in stage  # the other counts exits
    pipeline = sending()
    with credit.simulate():
        station = pipeline._station(pipeline._backend({}), launching.Report(None))
    named, _ = pipeline._take({"x": x, "y": x, "host": x, "delay": 0})
    (copy,) = pipeline._at(((2, 2),)).launches(station, named, blank((8,), np.dtype(np.int32))).copies
    check = compile_kernel(kernels.CHECK_BANDS, copy.check, "sm_90")
    assert re.search(r"st\.release\.sys\.u32.*trap;", check.ptx, re.DOTALL) and ".local" not in check.ptx
    assert check.cubin


def with_later_writer():
    first, second = (sync.Stage(double, [*pair, "delay"], (2, 2), BLOCK) for pair in ("xy", "yy"))
    copy = sync.Copy("y", "host", SIDE)
    edges = [sync.Dependency(first, "y", each) for each in (second, copy)]
    return sync.Pipeline([first, second, copy], edges)


def declared(copy, array="y", policy=sync.Tile(), arguments=("x", "y", "delay"), then=False):  # noqa: B008
    first = sync.Stage(double, arguments, (2, 2), BLOCK)
    edge = sync.Dependency(*(copy, array, first) if then else (first, array, copy), policy)
    return sync.Pipeline([first, copy], [edge] if array else [])


def after_rows(copy):
    rows = sync.RowStage(ops.softmax, ["x"], ["y"], 4, 2)
    return sync.Pipeline([rows, copy], [sync.Dependency(rows, copy.source, copy)])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda y: sync.Copy(y, "host"), "source is a ndarray; pass its name"),
        (lambda y: sync.Copy("y", "y"), "name two arrays"),
        (lambda y: sync.Copy("y", "host", 0), "tile_rows is 0"),
        (lambda y: sync.Copy("y", "host", bands=257), "over the limit of 256"),
        (lambda y: declared(sync.Copy("y", "host")), "give it tile_rows"),
        (lambda y: declared(sync.Copy("y", "host", 2), None), r"Dependency\(producer, 'y', copy\)"),
        (lambda y: declared(sync.Copy("y", "x", 2)), "double takes x, which copy fills"),
        (lambda y: declared(sync.Copy("y", "host", 2), then=True), "nothing can wait for a copy"),
        (lambda y: declared(sync.Copy("y", "host", 2), policy=sync.Strided(2)), "leave it out"),
        (lambda y: after_rows(sync.Copy("y", "host", 2)), "a height of 1; leave it out"),
        (lambda y: simulated(after_rows(sync.Copy("y", "host")), (2, 4)), "given 2 rows, but has 4"),
        (lambda y: after_rows(sync.Copy("x", "host")), "softmax does not write x"),
        (
            lambda y: simulated(sending(tile_rows=4), y=y),
            r"y has 4 rows, and tile_rows is 4, .* \(2, 2\) tiles",
        ),
        (lambda y: simulated(sending(), y=y, host=y), "host shares memory with y"),
        (lambda y: simulated(sending(), y=y, host=np.empty((4, 4))), "converts nothing"),
        (lambda y: simulated(sending(), y=y, host=poison((2, 1))), "make them alike"),
        (lambda y: simulated(sending(), y=y.T), "y has shape .* pass a C-contiguous array"),
        (lambda y: simulated(sending(), y=y, host=np.broadcast_to(y.copy(), y.shape)), "read-only"),
        (lambda y: simulated(sending(), y=y, host=None), "host is None, but copy copies arrays"),
        (lambda y: simulated(with_later_writer(), y=y), "double_2 writes y while copy may still be reading"),
    ],
)
def test_refusals(attempt, message):
    y = poison((2, 2))
    with pytest.raises(credit.CreditError, match=message):
        attempt(y)
    assert np.isnan(y).all()


@pytest.fixture
def engine(fake, full_calls, monkeypatch):
    """A fake GPU that logs what is submitted to each stream, in order, and knows pinned memory."""
    log, pinned, state = [], [], SimpleNamespace(is_busy=True)

    def pin(shape):
        array = np.zeros(shape, np.float32)
        pinned.append(range(array.ctypes.data, array.ctypes.data + array.nbytes))
        return array

    def attributes(count, kinds, pointer):
        return [int(cu.CUmemorytype.CU_MEMORYTYPE_HOST) if any(pointer in each for each in pinned) else 0]

    def query(event):
        if state.is_busy:
            raise fake_driver._Refused("NOT_READY")

    def logged(name, entry):
        original = getattr(fake, name, fake._in_context)
        setattr(fake, name, lambda *given: (original(*given), log.append(entry(*given)))[0])

    logged("cuLaunchKernelEx", lambda *_: (fake.launches[-1].stream, fake.launches[-1].function))
    logged("cuStreamWaitEvent", lambda *_: (fake.waits[-1][0], "follow", fake.waits[-1][1], fake.current))
    logged(
        "cuStreamWaitValue32", lambda stream, address, value, flags: (stream, "wait", address, value, flags)
    )
    logged("cuMemcpyAsync", lambda to, source, nbytes, stream: (stream, "copy", to, source, nbytes))
    logged(
        "cuMemcpyPeerAsync",
        lambda to, there, source, here, nbytes, stream: (stream, "peer", to, there, source, here, nbytes),
    )
    fake.cuPointerGetAttributes, fake.cuEventQuery = attributes, query
    monkeypatch.setattr(destinations, "_watch", lambda: None)
    monkeypatch.setattr(destinations, "_held", type(destinations._held)())

    def call(pipeline, host, shape=(9, 4)):
        fake._used = 1 << 40
        arrays = {name: fake.array(shape, stream=MAIN) for name in "xy"}
        log.clear()
        fake.forget()
        full_calls.clear()
        pipeline(**arrays, host=host, delay=0)
        return arrays["y"].pointer

    vars(state).update(log=log, pin=pin, call=call)
    return state


def backwards(position, rows, columns):
    return sync.row_major(rows * columns - 1 - position, rows, columns)


def test_every_kernel_is_submitted_before_any_wait(engine, fake, full_calls):
    pipeline = sending(order=backwards, bands=3)
    engine.call(pipeline, engine.pin((9, 4)))
    assert fake.calls[::-1].index("cuModuleLoadData") > fake.calls[::-1].index("cuStreamWaitValue32")
    for is_warm in (True, False):
        host = engine.pin((9, 4))
        y, to = engine.call(pipeline, host), host.ctypes.data
        side, first = engine.log[1][0], fake.launches[0].pointers[0] + 4 * 3
        at_least = int(cu.CUstreamWaitValue_flags.CU_STREAM_WAIT_VALUE_GEQ)
        assert engine.log == [
            (MAIN, "zero_counters"),
            (side, "follow", MAIN, 0),
            (MAIN, "ragged_double"),
            (MAIN, "check_bands"),
            (side, "wait", first + 8, 2, at_least),
            (side, "copy", to + 128, y + 128, 16),
            (side, "wait", first + 4, 4, at_least),
            (side, "copy", to + 64, y + 64, 64),
            (side, "wait", first, 4, at_least),
            (side, "copy", to, y, 64),
            (MAIN, "follow", side, 0),
        ]
        assert side != MAIN and not any(each.starts_early for each in fake.launches)
        assert (not full_calls) == is_warm and not fake_driver.BLOCKING & {*fake.calls}
        shortcuts.forget()


@pytest.mark.parametrize("reason", ["stream", "graph", "managed memory"])
def test_where_no_stream_can_wait_it_is_one_copy_at_the_end(engine, fake, reason):
    pipeline, host = sending(launch="stream" if reason == "stream" else None), engine.pin((9, 4))
    engine.call(pipeline, host)
    fake.capturing, fake.is_managed = {MAIN} if reason == "graph" else set(), reason == "managed memory"
    y = engine.call(pipeline, host)
    names = "zero_counters", "ragged_double", "check_bands"
    assert engine.log == [*[(MAIN, name) for name in names], (MAIN, "copy", host.ctypes.data, y, 144)]


def test_pageable_memory_is_refused_even_by_a_warm_call(engine):
    pipeline = sending()
    for _ in range(2):
        with pytest.raises(credit.CreditError, match=r"host is in pageable .*pin_memory=True"):
            engine.call(pipeline, np.zeros((9, 4), np.float32))
        assert not engine.log
        engine.call(pipeline, engine.pin((9, 4)))


def test_a_dropped_destination_lives_until_its_copy_ends(engine):
    pipeline = sending()
    for _ in range(2):
        engine.is_busy, host = True, engine.pin((9, 4))
        engine.call(pipeline, host)
        alive = weakref.ref(host)
        del host
        gc.collect()
        assert destinations.let_go() and alive() is not None
        engine.is_busy = False
        assert not destinations.let_go() and alive() is None


def test_another_gpus_stream_is_ordered_on_both_sides(engine, fake, monkeypatch):
    pipeline, theirs = sending(bands=1), fake.stream(1)
    there, contexts = fake.array((9, 4), device=1, stream=theirs), [*map(driver.primary_context, (0, 1))]
    engine.call(pipeline, engine.pin((9, 4)))  # the same layouts, but another kind of copy
    for _ in range(2):
        y = engine.call(pipeline, there)
        submitted = engine.log[engine.log.index((MAIN, "follow", theirs, 0)) :]
        assert submitted[1] == (MAIN, "zero_counters")
        assert submitted[-3][1:] == ("peer", there.pointer, contexts[1], y, contexts[0], 144)
        assert submitted[-1] == (theirs, "follow", MAIN, 1) and fake.current == 0
    fake.capturing.add(MAIN)
    monkeypatch.setattr("credit_numba.dispatch.allocation.check_scratch", lambda model: None)
    with pytest.raises(credit.CreditError, match="call the pipeline outside the graph"):
        engine.call(pipeline, there)
    assert not engine.log


@pytest.mark.gpu
@pytest.mark.parametrize("scenario", ["dependent", "streams", "graph", "device", "product", "rows"])
def test_no_stale_tile_on_a_gpu(scenario):
    done = on_gpu(scenario, "copying")
    assert (done.returncode, done.stdout) == (0, "right\n"), done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("scenario", "message"),
    [("forgets", "copy waited for"), ("upstream", "every block of no_post has exited")],
)
def test_a_pipeline_that_gives_up_leaves_no_copy_waiting(scenario, message):
    done = on_gpu(scenario, "copying")
    assert done.returncode and not done.stdout and message in done.stderr, done.stderr


@pytest.mark.gpu
def test_pinned_and_pageable_arrays_on_a_gpu():
    x, host = whole_numbers((3, 2)), cuda.pinned_array((6, 4), np.float32)
    with pytest.raises(credit.CreditError, match="pageable"):
        sending()(x=x, y=poison((3, 2)), host=poison((3, 2)), delay=0)
    sending()(x=x, y=poison((3, 2)), host=host, delay=0)
    np.testing.assert_array_equal(host, 2 * x)
