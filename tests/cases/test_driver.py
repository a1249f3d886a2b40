"""What each op asks of the driver: devices, streams, graphs, threads and launch limits, on two fake GPUs."""

import concurrent.futures
import math
import threading

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import ArgumentError
from tests.cases.forms import FORMS, ROW_FORMS, SELECTIONS, each_of
from tests.support import fake_driver
from tests.support.compare import BFLOAT16
from tests.support.fake_driver import BLOCKING, FakeArray, device_at

EACH = each_of(FORMS.values())
MULTIPROCESSORS = 132


@pytest.fixture(scope="module")
def installed():
    """One for the file, so that its tests share their plans."""
    with fake_driver.installed() as fake:
        yield fake


@pytest.fixture
def fake(installed):
    installed.forget()
    installed.capturing.clear()
    return installed


def arrays_of(fake, form, rows=96, width=1024, device=1, stream=0):
    return {
        name: fake.array(shape, np.int64 if form.roles[name] == "L" else BFLOAT16, device, stream)
        for name, shape in form.shapes(rows, width).items()
    }


def pointers(arrays):
    return {array.pointer for array in arrays}


def touched(launches):
    return {pointer for launch in launches for pointer in launch.pointers if device_at(pointer) is not None}


@EACH
def test_data_on_a_gpu_that_is_not_current(fake, form):
    for current, device in ((0, 1), (0, 1), (1, 0)):
        arrays = arrays_of(fake, form, device=device)
        fake.forget()
        with fake.on(current):
            results = form(arrays)
            assert fake.current == current
        assert {launch.device for launch in fake.launches} == {device}
        assert set(map(device_at, touched(fake.launches))) == {device}
        assert pointers([*arrays.values(), *results]) <= touched(fake.launches)


@each_of(form for form in FORMS.values() if len(form.roles) > 1)
def test_data_on_two_gpus_is_refused(fake, form):
    here, there = arrays_of(fake, form), arrays_of(fake, form, device=0)
    form(here)
    fake.forget()
    for name in form.roles:
        with pytest.raises(ArgumentError, match=rf"{name}\S* is on GPU 0.*move them to one GPU"):
            form(here | {name: there[name]})
    assert not fake.launches


@each_of(ROW_FORMS + SELECTIONS)
def test_out_on_another_gpu_is_refused(fake, form):
    arrays = arrays_of(fake, form)
    out = [fake.array(each.shape, each.dtype, device=0) for each in form(arrays)]
    fake.forget()
    with pytest.raises(ArgumentError, match=r"out\S* is on GPU 0"):
        form(arrays, out=out)
    assert not fake.launches


@EACH
def test_a_warm_call_keeps_to_its_stream_and_waits_for_nothing(fake, form):
    form(arrays_of(fake, form))
    arrays = arrays_of(fake, form, stream=(side := fake.stream(1)))
    fake.forget()
    form(arrays)
    assert {launch.stream for launch in fake.launches} == {side}
    assert not BLOCKING & set(fake.calls)


@EACH
@pytest.mark.parametrize("shape", [(96, 1024), (1, 2**28)], ids=["many rows", "a split row"])
def test_a_graph_holds_no_memory_that_the_call_has_dropped(fake, form, shape):
    """Only PyTorch keeps a call's new memory for a graph. These arrays are of another library."""
    if form.is_pipelined:
        shape = shape[0], 1024
    arrays = arrays_of(fake, form, *shape, stream=(side := fake.stream(1)))
    results = form(arrays)
    needs_scratch = any(
        pointer not in fake.live and not any(0 <= pointer - at < size for at, size in fake.live.items())
        for pointer in touched(fake.launches)
    )
    fake.forget()
    fake.capturing.add(side)
    with pytest.raises(ArgumentError, match="pass PyTorch tensors"):
        form(arrays)
    if needs_scratch and not form.is_pipelined:
        with pytest.raises(ArgumentError, match="pass PyTorch tensors"):
            form(arrays, out=tuple(results))
    assert not fake.launches
    if not needs_scratch:
        form(arrays, out=tuple(results))
        assert pointers(results) <= touched([launch for launch in fake.launches if launch.is_captured])


@EACH
def test_threads_with_no_context_launch_their_own_arguments(fake, form):
    sets = {stream: arrays_of(fake, form, stream=stream) for stream in (fake.stream(1), fake.stream(1))}
    together = threading.Barrier(len(sets))

    def work(arrays):
        together.wait(60)
        for _ in range(3):
            form(arrays)
        return fake.current

    with concurrent.futures.ThreadPoolExecutor(len(sets)) as pool:
        assert list(pool.map(work, sets.values())) == [None, None]
    given = pointers(array for arrays in sets.values() for array in arrays.values())
    for stream, arrays in sets.items():
        own = [launch for launch in fake.launches if launch.stream == stream]
        assert touched(own) & given == pointers(arrays.values())


@each_of(ROW_FORMS + SELECTIONS)
def test_tuning_writes_to_nothing_of_the_callers(fake, form):
    arrays = arrays_of(fake, form, rows=97, width=2**18)  # no other test has this shape
    out = form(arrays)
    first = [launch.function for launch in fake.launches]
    fake.forget()
    form(arrays, out=out)
    assert [launch.function for launch in fake.launches] == first
    fake.forget()
    form.op.tune(**form.named(arrays), out=out, candidates=2)
    assert fake.launches
    assert not pointers(out) & touched(fake.launches)


def blocks(launch):
    return math.prod(launch.grid)


@each_of(ROW_FORMS)
def test_one_huge_row_uses_the_whole_gpu(fake, form):
    arrays = arrays_of(fake, form, 1, 2**28)
    form(arrays)
    rows = next(iter(arrays.values())).pointer
    assert min(blocks(launch) for launch in fake.launches if rows in launch.pointers) >= MULTIPROCESSORS


@each_of(ROW_FORMS)
def test_more_narrow_rows_than_a_grid_has_blocks_share_them(fake, form):
    form(arrays_of(fake, form, rows := 2**32 + 1, 8))
    assert 0 < max(map(blocks, fake.launches)) <= rows // 4


@each_of(ROW_FORMS)
def test_a_schedule_launches_or_names_the_limit(fake, form):
    """The driver refuses what is over a limit with an error of its own, which names none."""
    largest = credit.Schedule(cluster=16, threads=1024, keep="shared")
    form(arrays_of(fake, form, 2, 2**17), schedule=largest)
    assert (16, 1, 1) in [launch.cluster for launch in fake.launches]
    with pytest.raises(ArgumentError, match="over the limit"):
        form(arrays_of(fake, form, 2, 2**23), schedule=largest)


@each_of(ROW_FORMS + SELECTIONS)
def test_rows_with_gaps_are_not_copied(fake, form):
    arrays = arrays_of(fake, form)
    form(arrays)
    dense = len(fake.launches)
    name, x = next(iter(arrays.items()))
    spaced = FakeArray(x.pointer + 2, x.shape, x.dtype, (2 * x.strides[0], *x.strides[1:]), base=x)
    fake.forget()
    form(arrays | {name: spaced})
    assert len(fake.launches) == dense
    assert spaced.pointer in touched(fake.launches)


def test_tables_in_scratch_are_tuned_but_not_captured(fake):
    ordered = credit.rowwise(lambda x: np.sort(x))
    side = fake.stream(1)
    x, out = (fake.array((2, 2**21), np.float32, 1, side) for _ in range(2))
    ordered.tune(x, candidates=2)
    assert fake.launches
    fake.forget()
    fake.capturing.add(side)
    with pytest.raises(ArgumentError, match="pass PyTorch tensors"):
        ordered(x, out=out)
    assert not fake.launches
