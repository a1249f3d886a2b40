"""One pipeline serves every size, with warm calls, bounded memory and one compilation."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.gpu import device
from credit_numba.sync import launching, reports, sized, tables
from credit_numba.sync import pipeline as pipeline_module
from credit_numba.sync import stage as stage_module
from credit_numba.sync.policies import Bands
from credit_numba.testing import In, Out, assert_close, check_kernel
from tests.dispatch.launch_cache.test_shortcuts import full_calls  # noqa: F401
from tests.support.fake_driver import FakeArray, device_at, fake  # noqa: F401
from tests.support.fake_torch import launches  # noqa: F401
from tests.sync.kernels import BLOCK, SIDE, box_filter, double, matmul, poison, whole_numbers

# ruff: noqa: F811


def tiles(h):
    return h.shape[0] // SIDE, h.shape[1] // SIDE


def twice(tiles=tiles, **options):
    first = sync.Stage(double, ["x", "h", "delay"], tiles, BLOCK, order=sync.grouped(2))
    second = sync.Stage(double, ["h", "y", "delay"], tiles, BLOCK)
    return sync.Pipeline([first, second], [sync.Dependency(first, "h", second, sync.Row())], **options)


def then_softmax():
    product = sync.Stage(matmul, ["x", "w", "h"], tiles, BLOCK)
    rows = sync.RowStage(ops.softmax, ["h"], ["y"], lambda y: len(y), SIDE)
    return sync.Pipeline([product, rows], [sync.Dependency(product, "h", rows)])


def test_sizes_in_any_order_and_empty_ones(backend):
    pipeline = twice()
    for size in [(1, 1), (3, 2), (0, 2), (1, 4), (3, 2), (2, 0)]:
        x, y = whole_numbers(size), poison(size)
        pipeline(x=x, h=poison(size), y=y, delay=2)
        np.testing.assert_array_equal(y, 4 * x)


def test_a_row_stage_at_every_size():
    pipeline = then_softmax()
    for seed, (rows, inner) in enumerate([(1, 2), (3, 1), (0, 1), (2, 0)]):
        x, w, y = whole_numbers((rows, inner)), whole_numbers((inner, 2)) / 4, poison((rows, 2))
        with credit.simulate(seed):
            pipeline(x=x, w=w, h=poison((rows, 2)), y=y)
        powers = np.exp(x.astype(np.float64) @ w)
        assert_close(y, powers / powers.sum(1, keepdims=True))


def test_row_stages_find_their_own_rows():
    first, second = sync.RowStage(ops.softmax, ["x"], ["h"]), sync.RowStage(ops.softmax, ["h"], ["y"])
    pipeline = sync.Pipeline([first, second], [sync.Dependency(first, "h", second)])
    for shape in [(4,), (2, 3, 4), (0, 4)]:
        x, h, y = np.zeros((3, *shape), np.float32)
        with credit.simulate():
            pipeline(x=x, h=h, y=y)
        assert_close(y, np.full(shape, 0.25))


def test_a_halo_follows_the_size_of_the_image():
    first = sync.Stage(double, ["x", "h", "delay"], tiles, BLOCK)
    second = sync.Stage(box_filter, ["h", "y", "height", "width"], tiles, BLOCK)
    policy = sync.Conv2D(lambda height: height, lambda width: width, SIDE)
    pipeline = sync.Pipeline([first, second], [sync.Dependency(first, "h", second, policy)])
    for height, width in [(6, 2), (2, 6), (0, 3)]:  # the first two have the same tiles
        x, h, y = (make((height * width // SIDE, 1)) for make in (whole_numbers, poison, poison))
        with credit.simulate():
            pipeline(x=x, h=h, y=y, height=height, width=width, delay=0)
        image = 2 * x.reshape(height, width, SIDE)
        np.testing.assert_array_equal(
            y.reshape(image.shape), ndimage.convolve(image, np.ones((3, 3, 1)), mode="constant")
        )


def test_only_the_stages_that_have_tiles_run():
    first = sync.Stage(double, ["x", "h", "delay"], tiles, BLOCK)
    product = sync.Stage(matmul, ["h", "w", "y"], (2, 1), BLOCK)
    pipeline, y = sync.Pipeline([first, product], [sync.Dependency(first, "h", product)]), poison((2, 1))
    with credit.simulate():
        timeline = pipeline.trace(x=poison((2, 0)), h=poison((2, 0)), w=poison((0, 1)), y=y, delay=0)
        assert not twice().trace(**dict.fromkeys("xhy", poison((0, 1))), delay=0).spans
    assert (y == 0).all() and {span.stage for span in timeline.spans} == {"matmul"}


def test_no_tiles_for_an_array_that_has_elements_is_refused():
    x, y = whole_numbers((1, 1)), poison((1, 1))
    first = sync.Stage(double, ["x", "h", "delay"], lambda h: (len(h) // 4, 1), BLOCK)
    second = sync.Stage(double, ["h", "y", "delay"], tiles, BLOCK)
    with pytest.raises(credit.CreditError, match="round the number of tiles up"):
        sync.Pipeline([first, second], [sync.Dependency(first, "h", second)])(x=x, h=x.copy(), y=y, delay=0)
    with pytest.raises(credit.CreditError, match="softmax has 0 rows"):
        sync.Pipeline([sync.RowStage(ops.softmax, ["x"], ["y"], lambda: 0, 1)])(x=x, y=y)
    assert np.isnan(y).all()


def test_check_kernel_takes_it():
    described = {"x": In("m", 4), "h": Out("m", 4), "y": Out("m", 4), "delay": 0}
    check_kernel(twice(), lambda x, delay: (None, 4 * x), keywords=described, sizes={"m": [2, 6]}, examples=2)


@settings(max_examples=40)
@given(st.integers(1, 7), st.integers(1, 4), st.integers(1, 3), st.sampled_from([1, 2, 5, 10**30]))
def test_built_in_tables_are_those_that_calls_for_each_tile_make(rows, width, slices, height):
    def made(order, policy):
        first, second = (
            sync.Stage(double, ["x", "h", "delay"], (rows, width * slices), 1, order=order) for _ in "ab"
        )
        return tables.tables_of([first, second], [sync.Dependency(first, "h", second, policy)]).stages

    orders = sync.row_major, sync.column_major, sync.strided(slices), sync.grouped(height)
    policies = sync.Tile(), sync.Row(), sync.Strided(slices), Bands(min(height, rows))
    for order, policy in zip(orders, policies, strict=True):
        np.testing.assert_equal(made(order, policy), made(order.__call__, policy.__call__))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: (1, 1), "has the parameter a, .* any of x, h, delay, y"),
        (lambda *arrays: (1, 1), "has the parameter arrays"),
        (lambda h: len(h), r"result of the tiles function of double_1 is 4; give \(rows, columns\)"),
        (lambda h: (len(h) / 2, 2), "must be an integer, not 2.0"),
        (lambda **named: (-1, 2), "is -1; it must be 0 or more"),
        (lambda h, most=10**9: (most, 2), "over the limit of 16,777,216"),
        ((lambda h: len(h), 2), "one function of the arguments that returns both"),
    ],
)
def test_a_bad_function_is_refused(function, message):
    y = poison((2, 2))
    with pytest.raises(credit.CreditError, match=message), credit.simulate():
        twice(function)(x=np.ones_like(y), h=poison((2, 2)), y=y, delay=0)
    assert np.isnan(y).all()


def test_a_functions_own_error_names_its_stage():
    x = poison((1, 1))
    with pytest.raises(IndexError) as caught:
        twice()(x=x, h=x[0], y=x, delay=0)
    assert caught.value.__notes__ == ["Raised by the tiles function of double_1."]
    with pytest.raises(credit.CreditError, match="h is a list"):
        twice()(x=x, h=[1], y=x, delay=0)


def on_fake(fake, rows, stream=0x77):
    return {name: fake.array((rows * SIDE, 4 * SIDE), stream=stream) for name in "xhy"}


@pytest.mark.parametrize("launch", launching.MODES)
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_warm_call_repeats_the_full_path(fake, full_calls, monkeypatch, launch, is_captured):
    monkeypatch.setattr("credit_numba.dispatch.allocation.check_scratch", lambda model: None)
    pipeline = twice(launch=launch)

    def observe(rows, delay):
        fake._used = 1 << 40
        fake.forget()
        full_calls.clear()
        pipeline(**on_fake(fake, rows), delay=delay)
        return list(fake.launches), list(fake.waits)

    for rows in (1, 9000):
        pipeline(**on_fake(fake, rows), delay=0)
    fake.capturing = {0x77} if is_captured else set()
    warm = [observe(rows, 5) for rows in (1, 9000)]
    assert not full_calls and [each[-1].grid[0] for each, _ in warm] == [4, 36000]
    shortcuts.forget()
    assert warm == [observe(rows, 5) for rows in (1, 9000)] and full_calls


def test_a_warm_call_does_not_stand_in_for_another(fake, full_calls):
    rows = [2]
    stages = [sync.Stage(double, [*pair, "delay"], lambda: (rows[0], 4), BLOCK) for pair in ("xh", "zy")]
    pipeline, arrays, z = sync.Pipeline(stages), on_fake(fake, 2), on_fake(fake, 2)["x"]

    def last(z=z, delay=0):
        fake.forget()
        pipeline(**arrays, z=z, delay=delay)
        assert len(fake.launches) == 3
        return fake.launches[-1]

    assert last().starts_early and last().starts_early
    for offset in (0, 64):
        assert not last(
            FakeArray(arrays["h"].pointer + offset, z.shape, z.dtype, stream=z.stream)
        ).starts_early
    assert last().starts_early and last(delay=2**63).arguments[-1] == 2**63
    rows[0] = 1
    assert last().grid[0] == 4


def test_a_warm_call_keeps_the_units_of_time_apart(fake, full_calls):
    pipeline = twice()
    for unit in ("s", "ms"):
        fake.forget()
        pipeline(**on_fake(fake, 1), delay=np.timedelta64(5, unit))
        assert ("double", 0) in fake.loads


def test_a_warm_row_stage_follows_its_numbers_and_what_it_reads(fake, full_calls):
    gain, arrays = 1.25, on_fake(fake, 1)
    scaled = credit.rowwise(lambda x, shift: x * gain + shift * 3)
    pipeline = sync.Pipeline([sync.RowStage(scaled, ["x", "shift"], ["y"], lambda x: x.shape[0], 1)])
    for gain, shift, is_warm in [
        (1.25, 1.5, False),
        (1.25, 1.5, True),
        (1.25, 2.5, False),
        (7.25, 2.5, False),
    ]:
        full_calls.clear()
        pipeline(x=arrays["x"], y=arrays["y"], shift=shift)
        assert {gain, shift * 3} <= {*fake.launches[-1].arguments} and (not full_calls) == is_warm


def test_a_warm_call_tells_autograd_what_it_writes(launches, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(
        "credit_numba.gpu.device.Device._written",
        lambda self, source, arguments: [-2] if source.function.__name__ == "double" else [],
    )
    pipeline, arrays = twice(), {name: torch.ones(4, 4) for name in "xhy"}
    pipeline(**arrays, delay=0)
    monkeypatch.setattr(pipeline, "_take", None)
    pipeline(**arrays, delay=0)
    assert [each._version for each in arrays.values()] == [0, 2, 2]


def test_new_sizes_load_no_kernel_and_take_bounded_memory(fake, full_calls, monkeypatch):
    monkeypatch.setattr(pipeline_module, "_SIZES_KEPT", 4)
    pipeline, usage = twice(), []
    for rows in range(1, 30):
        pipeline(**on_fake(fake, rows, stream=0), delay=0)
        if rows in (9, 29):
            gc.collect()
            usage.append((len(fake.live), len(fake.loads), len(reports._labels), len(reports._descriptions)))
    assert usage[0] == usage[1] and usage[0][0] == 4
    monkeypatch.setattr(pipeline_module, "MAX_TILES", 500)
    pipeline(**on_fake(fake, 40), delay=0)
    assert len(pipeline._sized) == 1


def test_refused_sizes_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(pipeline_module, "_SIZES_KEPT", 2)
    pipeline = twice()
    for rows in range(1, 6):
        with pytest.raises(credit.CreditError, match="x is a list"):
            pipeline(x=[], h=poison((rows, 1)), y=None, delay=0)
    assert len(pipeline._sized) == 2


@pytest.mark.parametrize("dropped", ["size", "size, for an empty one", "pipeline"])
def test_dropping_tables_ends_no_capture_on_any_thread(fake, full_calls, monkeypatch, dropped):
    monkeypatch.setattr(pipeline_module, "_SIZES_KEPT", 1)
    pipeline, modes = twice(), []
    pipeline(**on_fake(fake, 1), delay=0)
    tables = pipeline._at(((1, 4), (1, 4))).placed(0).stages[0].order.owner
    weakref.finalize(tables, lambda: modes.append(fake._thread.capture_mode.name))
    del tables
    if dropped == "pipeline":
        pipeline = twice()
        gc.collect()
    elif dropped != "size":
        pipeline(**on_fake(fake, 0), delay=0)
    pipeline(**on_fake(fake, 2), delay=0)
    assert modes == ["CU_STREAM_CAPTURE_MODE_RELAXED"]
    assert fake._thread.capture_mode.name == "CU_STREAM_CAPTURE_MODE_GLOBAL"


def test_making_tables_spares_captures(fake, full_calls):
    modes = set()

    def order(position, rows, columns):
        modes.add(fake._thread.capture_mode.name)
        return divmod(position, columns)

    pipeline = sync.Pipeline([sync.Stage(double, ["x", "h", "delay"], tiles, BLOCK, order=order)])
    arrays = on_fake(fake, 1)
    with fake.on(0):
        pipeline(x=arrays["x"], h=arrays["h"], delay=0)
    assert modes == {"CU_STREAM_CAPTURE_MODE_RELAXED"}


def test_every_compilation_spares_captures(fake, monkeypatch):
    modes = {device: set(), stage_module: set()}
    for module, seen in modes.items():

        def noting(*given, seen=seen, binary_of=module.binary_of):
            seen.add(fake._thread.capture_mode.name)
            return binary_of(*given)

        monkeypatch.setattr(module, "binary_of", noting)
    # As under `torch.compile`, which skips the launch cache.
    monkeypatch.setattr(shortcuts, "call", lambda site, values, in_full, given, *_: in_full(*given))
    arrays = on_fake(fake, 1)
    with fake.on(0):
        twice()(**arrays | {"y": arrays["x"]}, delay=0)  # an overlap makes it ask what each stage writes
    assert list(modes.values()) == [{"CU_STREAM_CAPTURE_MODE_RELAXED"}] * 2
    assert fake._thread.capture_mode.name == "CU_STREAM_CAPTURE_MODE_GLOBAL"


def test_threads_launch_on_live_tables_while_sizes_are_dropped(fake, full_calls, monkeypatch):
    monkeypatch.setattr(pipeline_module, "_SIZES_KEPT", 2)
    pipeline, launch = twice(), fake.cuLaunchKernelEx

    def checked_launch(config, function, parameters, extra):
        launch(config, function, parameters, extra)
        own = next(each for each in fake.launches[::-1] if each.stream == int(config.hStream))
        for pointer in filter(lambda each: device_at(each) == 0, own.pointers):
            assert any(start <= pointer <= start + size for start, size in fake.live.copy().items())

    def work(stream):
        with fake.on(0):
            for rows in all_rows:
                pipeline(**on_fake(fake, rows, stream), delay=stream)

    fake.cuLaunchKernelEx, streams, all_rows = (
        checked_launch,
        [fake.stream() for _ in "abc"],
        [1, 1, 2, 3] * 2,
    )
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, streams))
    for stream in streams:
        stages = [each for each in fake.launches if each.stream == stream and each.function == "double"]
        assert [(each.grid[0], each.arguments[-1]) for each in stages] == [
            (4 * rows, stream) for rows in all_rows for _ in "ab"
        ]


def test_a_graph_keeps_its_tables_after_their_size_is_dropped(fake, full_calls, monkeypatch):
    monkeypatch.setattr(pipeline_module, "_SIZES_KEPT", 1)
    monkeypatch.setattr(launching, "_IN_GRAPHS", {})
    monkeypatch.setattr("credit_numba.dispatch.allocation.check_scratch", lambda model: None)
    pipeline = twice()
    pipeline(**on_fake(fake, 1), delay=0)
    fake.capturing.add(0x77)
    pipeline(**on_fake(fake, 2), delay=0)
    read_by_graph = set(fake.launches[-1].pointers) | set(fake.launches[-2].pointers)
    fake.capturing.clear()
    pipeline(**on_fake(fake, 3), delay=0)
    del pipeline
    shortcuts.forget()
    gc.collect()
    sized._dropped.clear()
    assert len(fake.live) == 1 and fake.live.keys() <= read_by_graph


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_pipeline_that_has_run_can_be_pickled(clone):
    @credit.jit
    def local(stage, x, h):
        row, column = stage.tile()
        h[row, column] = 3 * x[row, column]
        stage.post(row, column)

    first = sync.Stage(local, ["x", "h"], lambda h: h.shape, 1, order=sync.grouped(2))
    second = sync.RowStage(ops.softmax, ["h"], ["y"], lambda h: len(h), 1)
    third = sync.Copy("y", "z")
    edges = [sync.Dependency(first, "h", second), sync.Dependency(second, "y", third)]
    pipeline, x = sync.Pipeline([first, second, third], edges, time_limit=5), whole_numbers((1, 2))
    for _ in range(2):
        h, y, z = (poison((1, 2)) for _ in range(3))
        with credit.simulate():
            pipeline(x=x, h=h, y=y, z=z)
        assert_close(z, np.exp(3.0 * x) / np.exp(3.0 * x).sum(1, keepdims=True))
        before, pipeline = repr(pipeline), clone(pipeline)
        assert repr(pipeline) == before and pipeline._time_limit == 5


@pytest.mark.gpu
def test_sizes_under_graphs_on_a_gpu():
    torch = pytest.importorskip("torch")
    pipeline, runs = twice(), []
    for rows in (3, 200, 17):
        x, h, y = torch.zeros(3, rows * SIDE, 64, device="cuda")
        if not runs:  # later sizes are first met under capture
            pipeline(x=x, h=h, y=y, delay=1)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            pipeline(x=x, h=h, y=y, delay=1)
        runs.append((graph, x, h, y))
    for step in range(300):  # enough to push those sizes out
        x, h, y = torch.rand(3, (1 + step) * SIDE, 64, device="cuda")
        for delay in (0, 1):
            pipeline(x=x, h=h.zero_(), y=y.zero_(), delay=delay)
            assert torch.equal(y, 4 * x)
    for rows in range(400, 430):  # each drops a size under capture, and Numba frees every tenth or so
        x, h, y = torch.zeros(3, rows * SIDE, 64, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            pipeline(x=x, h=h, y=y, delay=1)
        runs.append((graph, x, h, y))
    for graph, x, _, y in runs * 2:
        x += 1
        graph.replay()
        assert torch.equal(y, 4 * x)


@pytest.mark.gpu
def test_pipelines_that_are_dropped_under_capture():
    torch = pytest.importorskip("torch")
    x, h, y = torch.ones(3, SIDE, 64, device="cuda")
    kept, *others = (twice() for _ in range(30))  # Numba frees every tenth array or so
    for pipeline in [*others, kept]:
        pipeline(x=x, h=h, y=y, delay=1)
    y.zero_()
    gc.collect()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        others.clear()
        gc.collect()
        kept(x=x, h=h, y=y, delay=1)
    graph.replay()
    assert torch.equal(y, 4 * x)
