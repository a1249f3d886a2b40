"""Host arrays that stream through a GPU: on a fake driver that moves their bytes, and on a real one."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch import threads, transfers
from credit_numba.errors import ArgumentError
from credit_numba.gpu import driver, pinned
from credit_numba.kernel.buffer import blank
from credit_numba.rowwise import function
from credit_numba.rowwise.runtime import streaming
from tests.support import moving_driver
from tests.support.compare import BFLOAT16
from tests.support.routes import numpy_route

WARP = credit.Schedule(cluster=1, threads=32)
double = credit.rowwise(lambda x: 2 * x)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(streaming, "LEAST_BYTES", 256)
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 256)
    monkeypatch.setattr(threads, "core_count", lambda: 2)


@pytest.fixture
def fake(small_chunks):
    with moving_driver.installed() as moving:
        yield moving
        assert not moving.live and not moving._streams and moving.current is None


@pytest.fixture(params=["fake", pytest.param("small_chunks", marks=pytest.mark.gpu)])
def either(request):
    request.getfixturevalue(request.param)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype, copy=False)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True).astype(np.float64))
    return e / e.sum(axis, keepdims=True)


def test_a_call_that_copies_its_rows_is_explained_as_it_runs(fake):
    x = normal(4, 12, 8)
    copied, dense = ops.softmax.explain(x, axis=(0, 2)), ops.softmax.explain(normal(12, 32))
    assert "streamed in" in dense.as_dict()["runs"]
    assert (copied.as_dict()["runs"], copied.schedule) == (dense.as_dict()["runs"], dense.schedule)


def test_views_in_place_and_along_another_axis(either):
    whole = normal(3, 6, 18)
    before, x = whole.copy(), whole[:, ::-1, 1:-1][:, :5]
    expected = softmax(x)
    assert "streamed in 6 chunks of up to 3 rows" in ops.softmax.explain(x).as_dict()["runs"]
    assert ops.softmax(x, out=x, schedule=WARP) is x
    np.testing.assert_allclose(x, expected, rtol=1e-5)
    before[:, ::-1, 1:-1][:, :5] = x
    np.testing.assert_array_equal(whole, before)
    y = normal(8, 20)
    np.testing.assert_allclose(ops.softmax(y, axis=0, schedule=WARP), softmax(y, 0), rtol=1e-5)


@pytest.mark.parametrize("shape", [(16,), (3, 1, 16), (5, 1)])
def test_sums_over_rows(either, shape):
    x, dy, w = normal(3, 5, 16), normal(3, 5, 16, seed=1), normal(*shape, seed=2)
    dx, dw = credit.grad(credit.rowwise(lambda x, w: x * w), ("x", "w"))(x, w, upstream=dy, schedule=WARP)
    summed = tuple(axis for axis, length in enumerate((1, 1, *shape)[-3:]) if length == 1)
    np.testing.assert_array_equal(dx, dy * w)
    np.testing.assert_allclose(dw, (dy * x.astype(np.float64)).sum(summed).reshape(shape), atol=1e-5)


def test_a_mean_is_over_the_whole_batch_and_is_rounded_once(either):
    logits, target = normal(13, 32, dtype=BFLOAT16), np.arange(13)
    target[4:9] = -100
    loss, dlogits = ops.cross_entropy_with_grad(logits, target, schedule=WARP)
    p, kept = softmax(logits.astype(np.float32)), target >= 0
    np.testing.assert_allclose(loss, -np.log(p[kept, target[kept]]).mean(), rtol=1e-5)
    expected = (p - (np.arange(32) == target[:, None])) * kept[:, None] / kept.sum()
    np.testing.assert_allclose(dlogits.astype(np.float64), expected, rtol=2**-8)


def test_random_numbers_are_the_whole_batchs(either):
    def noisy(x, seed):
        return x + credit.default_rng(seed).random(size=len(x), dtype=np.float32)

    x = np.zeros((2, 5, 16), np.float32)
    found = credit.rowwise(noisy)(x, 7, schedule=WARP)
    with numpy_route():
        np.testing.assert_array_equal(found, credit.rowwise(noisy)(x, 7))


def test_a_bad_label_in_the_last_chunk_writes_nothing(fake):
    logits, target = normal(9, 16), np.array([0] * 8 + [16])
    with pytest.raises(ArgumentError, match="target holds 16"):
        ops.cross_entropy_with_grad(logits, target, out=logits)
    assert not fake.copies


def test_device_memory_does_not_grow_with_a_memmap(fake, tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: 1)
    peaks = []
    for rows in (8, 40):
        x = np.lib.format.open_memmap(tmp_path / f"{rows}.npy", "w+", np.float32, (rows, 32))
        x[...] = normal(rows, 32)
        np.testing.assert_array_equal(double(x, schedule=WARP), 2 * x)
        peaks.append((fake.most_bytes, len(fake.pinned)))
    assert peaks[0] == peaks[1] and fake.most_busy_streams == 2


def test_pinned_arrays_are_copied_directly(fake):
    x, y = fake.pinned_copy(normal(12, 32)), fake.pinned_copy(normal(12, 32, seed=1))
    np.testing.assert_array_equal(double(x, out=y, schedule=WARP), 2 * x)
    assert len(fake.pinned) == 2 and fake.most_busy_streams == 4
    assert sum(nbytes for _, _, nbytes in fake.copies) == 2 * x.nbytes
    np.testing.assert_array_equal(double(x[::-1], out=y, schedule=WARP), 2 * x[::-1])


def test_rows_too_long_to_pin(fake, monkeypatch):
    monkeypatch.setattr(pinned, "LARGEST_BYTES", 128)
    monkeypatch.setattr(pinned, "MOST_KEPT_BYTES", 256)
    x = normal(3, 200)
    np.testing.assert_array_equal(double(x[:, ::2], schedule=WARP), 2 * x[:, ::2])
    assert not fake.pinned and fake.most_busy_streams == 2


def test_ctrl_c_leaves_nothing_running_or_allocated(fake, monkeypatch):
    def interrupted(lane):
        raise KeyboardInterrupt

    monkeypatch.setattr(transfers.Lane, "finish", interrupted)
    with pytest.raises(KeyboardInterrupt):
        double(normal(40, 32), schedule=WARP)
    assert 2 <= len(fake.launches) <= 4


def test_the_fake_driver_shows_a_missing_wait(fake, monkeypatch):
    monkeypatch.setattr(driver, "synchronize", lambda stream: None)
    x = normal(6, 32)
    assert not np.array_equal(double(x, schedule=WARP), 2 * x)


def test_small_arrays_are_copied_whole(fake):
    x = normal(2, 16)
    np.testing.assert_array_equal(double(x, schedule=WARP), 2 * x)
    assert not fake.pinned and [each.stream for each in fake.launches] == [0]


@pytest.mark.parametrize("total_bytes", [2**30, 1024])
@pytest.mark.parametrize("kind", ["windows", "pairs"])
def test_memory_that_many_rows_share_goes_up_once_if_it_fits(fake, kind, total_bytes):
    fake.total_bytes, dot, x = total_bytes, credit.rowwise(lambda a, b: (a * b).sum()), normal(4, 20, 8)
    windows = np.lib.stride_tricks.sliding_window_view(x.ravel(), 32)
    a, b = (windows, windows) if kind == "windows" else (x.reshape(80, 1, 8), x.reshape(1, 80, 8))
    assert ("streamed" in dot.explain(a, b).as_dict()["runs"]) == (total_bytes == 1024)


def test_explain_and_schedule_describe_a_chunk(fake):
    x = normal(9, 32)
    facts = ops.softmax.explain(x).as_dict()
    assert facts["rows"] == 2 and "5 chunks" in facts["runs"]
    assert (
        ops.softmax.schedule(x) == ops.softmax.schedule(x[:2].copy()) == credit.Schedule(**facts["schedule"])
    )
    assert ops.softmax.explain(blank(x.shape, x.dtype)).as_dict()["rows"] == 9


def test_a_lone_last_row_needs_no_strip(fake, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 512)
    x = normal(32, 13)
    strips = credit.Schedule(strip=4, cluster=1, threads=32)
    np.testing.assert_allclose(ops.softmax(x, axis=0, schedule=strips), softmax(x, 0), rtol=1e-5)


def test_tune_times_a_chunk_and_the_chunks_use_the_winner(fake, monkeypatch):
    def seconds_per_call(device, rivals, arguments):
        assert {plan.batch.rows for plan in rivals} == {2}
        np.testing.assert_array_equal(arguments["x"].as_numpy(), x[:2])
        assert arguments["x"].order == "C"
        return [float(plan.schedule.threads != 64) for plan in rivals]

    monkeypatch.setattr(function, "seconds_per_call", seconds_per_call)
    centre, x = credit.rowwise(lambda x: x - x.max()), normal(6, 64)[::-1, ::2]
    winner = centre.tune(x, candidates=99)
    assert winner.threads == 64 and centre.schedule(x) == winner and centre.explain(x).as_dict()["tuned"]
    for out in (None, np.empty_like(x)):
        np.testing.assert_array_equal(centre(x, out=out), x - x.max(1, keepdims=True))
    assert [each.block for each in fake.launches] == [(64, 1, 1)] * 6


@pytest.mark.gpu
@pytest.mark.streams
def test_tune_at_full_size():
    logits, target = normal(1001, 50257), np.arange(1001)
    loss = credit.rowwise(lambda x, t: np.log(np.exp(x).sum()) - x[t], per_row="t")
    assert loss.tune(logits, target, candidates=2) == loss.schedule(logits, target)
    np.testing.assert_allclose(loss(logits, target), -np.log(softmax(logits)[target, target]), rtol=1e-5)


@pytest.mark.gpu
@pytest.mark.streams
@pytest.mark.parametrize("kind", ["pageable", "pinned", "wide"])
def test_at_full_size(kind):
    shape = (5, 2**22 + 3) if kind == "wide" else (1001, 50257)
    x = normal(*shape)
    if kind == "pinned":
        x = pytest.importorskip("torch").from_numpy(x).pin_memory().numpy()
        with driver.on_device(0):
            assert pinned.is_pinned(x.ctypes.data, x.ctypes.data + x.nbytes)
    dy, w = normal(*shape, seed=1), np.ones(shape[1], np.float32)
    dbias = credit.grad(ops.layer_norm, "bias")(x, w, w, upstream=dy)
    np.testing.assert_allclose(dbias, dy.sum(0, np.float64), atol=1e-4)
    expected = softmax(x)
    assert "streamed" in ops.softmax.explain(x).as_dict()["runs"]
    np.testing.assert_allclose(ops.softmax(x, out=x), expected, rtol=1e-4)
