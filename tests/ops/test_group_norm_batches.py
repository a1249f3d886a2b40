"""Large host images that `group_norm` takes a few at a time."""

import contextlib
import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba import Schedule, ops
from credit_numba.dispatch import threads
from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import blank
from credit_numba.rowwise import function
from credit_numba.rowwise.runtime import streaming
from credit_numba.rowwise.targets.numpy import blocks
from credit_numba.testing import assert_close
from tests.ops.test_group_norm_channels_last import ALL, channels_last, check, reference, sample
from tests.rowwise.targets.test_numpy_blocks import peak_bytes
from tests.support import moving_driver
from tests.support.compare import BFLOAT16
from tests.support.routes import numpy_route

SMALL = Schedule(cluster=1, threads=32)
gradients = credit.grad(ops.group_norm, ALL)


def in_parts_of(patch, images, x):
    patch.setattr(streaming, "LEAST_BYTES", images * x[0].nbytes)
    patch.setattr(streaming, "CHUNK_BYTES", int(images * x[0].nbytes))


@settings(max_examples=40)
@given(
    st.integers(2, 7),
    st.integers(1, 3),
    st.sampled_from([np.float16, BFLOAT16, np.float32, np.float64]),
    st.sampled_from([np.s_[:], np.s_[::-1], np.s_[:, :, 1:], np.s_[:, ::-1]]),
    st.sampled_from([np.s_[:], np.s_[:1], np.s_[0, :, :1, :1], np.s_[0, 0, 0], np.s_[:, :1]]),
)
def test_any_layout_and_upstream(count, at_a_time, dtype, view, broadcast):
    x, weight, bias, upstream = sample((count, 6, 4, 5), dtype)
    x, upstream = x[view], upstream[view][broadcast]
    y, expected = reference(x, 3, weight, bias, np.broadcast_to(upstream, x.shape), 1e-5, "silu")
    with numpy_route(), pytest.MonkeyPatch.context() as patch:
        in_parts_of(patch, at_a_time, x)
        value, found = credit.value_and_grad(ops.group_norm, ALL)(
            x, np.array(3), weight, bias, activation="silu", upstream=upstream
        )
    for actual, exact in zip((value, *found), (y, *expected.values()), strict=True):
        assert_close(actual, exact)


def test_the_kernels_of_channels_last(backend, monkeypatch):
    arrays = sample((3, 8, 3, 4))
    in_parts_of(monkeypatch, 2, arrays[0])
    check(*arrays, 2, SMALL)


def test_in_place_with_the_channels_as_the_last_axis(monkeypatch):
    x, weight, bias, upstream = sample((5, 6, 4, 5))
    y, _ = reference(x, 3, weight, bias, upstream, 1e-5, None)
    in_parts_of(monkeypatch, 2, x)
    last = np.moveaxis(x, 1, -1)
    with numpy_route():
        assert ops.group_norm(last, 3, weight, bias, axis=-1, out=last) is last
    assert_close(x, y)


def test_a_sum_in_half_precision_is_rounded_once(monkeypatch):
    x, _, bias, _ = sample((3, 4, 2, 2), BFLOAT16)
    upstream = np.zeros_like(x)
    upstream[0, :, 0], upstream[2, :, 0, 0] = (512, 1), -512
    in_parts_of(monkeypatch, 1, x)
    with numpy_route():
        found = credit.grad(ops.group_norm, "bias")(x, 2, None, bias.astype(BFLOAT16), upstream=upstream)
    assert found.dtype == BFLOAT16 and found.tolist() == [1] * 4


def test_second_derivatives_are_those_of_the_whole_batch(monkeypatch):
    x, weight, bias, upstream = sample((5, 6, 4, 5), np.float64)
    second = credit.grad(credit.grad(ops.group_norm, ("x", "weight")), ("x", "weight", "upstream"))
    arguments = x, 3, weight.astype(np.float64), bias, 1e-5, "silu"
    upstreams = {"upstream": upstream, "upstream_": (upstream[::-1], bias)}
    with numpy_route():
        whole = second(*arguments, **upstreams)
        in_parts_of(monkeypatch, 2, x)
        for actual, expected in zip(second(*arguments, **upstreams), whole, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


def test_an_out_that_overlaps_other_images_is_refused_unwritten(monkeypatch):
    x = sample((6, 6, 4, 5))[0]
    before = x.copy()
    in_parts_of(monkeypatch, 1, x)
    with numpy_route(), pytest.raises(ArgumentError, match="out overlaps x"):
        ops.group_norm(x[:4], 3, out=x[2:])
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("is_broadcast", [False, True])
def test_memory_with_no_gpu_does_not_grow_with_the_batch(monkeypatch, is_broadcast):
    x, weight, bias, upstream = sample((64, 16, 64, 64))
    if is_broadcast:
        x, upstream = np.ascontiguousarray(x), upstream[0, 0, 0]
    out = np.empty_like(x), None, None
    in_parts_of(monkeypatch, 2, x)
    with numpy_route():
        assert peak_bytes(lambda: gradients(x, 4, weight, bias, upstream=upstream, out=out)) < x.nbytes / 2


def test_the_moments_of_small_groups_do_not_grow_with_the_batch(monkeypatch):
    x, upstream = np.random.default_rng(0).normal(size=(2, 8192, 64)).astype(np.float32)
    weight, bias = x[:2]
    of_weight = functools.partial(
        credit.grad(ops.group_norm, "weight"), x, 16, weight, bias, upstream=upstream
    )
    in_parts_of(monkeypatch, 1024, x)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**14)
    with numpy_route():
        assert peak_bytes(of_weight) < x.nbytes / 2
        assert_close(of_weight(), reference(x, 16, weight, bias, upstream, 1e-5, None)[1]["weight"])


def test_a_weight_that_is_only_a_layout_is_not_read(monkeypatch):
    x, weight, *_ = sample((6, 8, 3, 4))
    in_parts_of(monkeypatch, 1, x)
    with moving_driver.installed():
        schedule = gradients.schedule(x, 2, blank((8,), BFLOAT16), weight, upstream=x, schedule=SMALL)
    assert schedule.threads == 32


def test_second_derivatives_of_channels_first_still_stream(monkeypatch):
    x, weight = np.zeros((6, 8, 3, 4), np.float32), np.ones(8, np.float32)
    second = credit.grad(credit.grad(ops.group_norm, ("x", "weight")), ("x", "weight"))
    in_parts_of(monkeypatch, 2.5, x)  # so that a part would be too small to stream
    monkeypatch.setattr(streaming, "CHUNK_BYTES", x[0].nbytes)
    with moving_driver.installed():
        explained = second.explain(x, 2, weight, upstream=x, upstream_=(x, weight))
    assert "streamed in" in explained.as_dict()["runs"]


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def either(request, monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: 2)
    with moving_driver.installed() if request.param == "fake" else contextlib.nullcontext():
        yield


@pytest.mark.parametrize(
    ("dtype", "view", "broadcast"),
    [
        (np.float32, np.s_[:], np.s_[:]),
        (BFLOAT16, np.s_[::-1, :, 1:], np.s_[:1]),
        (np.float32, np.s_[:, ::-1], np.s_[:, :1]),
        (np.float64, np.s_[:], np.s_[0, 0, 0]),
    ],
)
def test_chunks_stream_through_a_gpu(either, monkeypatch, dtype, view, broadcast):
    x, weight, bias, upstream = sample((5, 4, 3, 2), dtype)
    x, upstream = x[view], upstream[view][broadcast]
    y, expected = reference(x, 2, weight, bias, np.broadcast_to(upstream, x.shape), 1e-5, "silu")
    in_parts_of(monkeypatch, 2, x)
    value, found = credit.value_and_grad(ops.group_norm, ALL)(
        x, np.array(2), weight, bias, activation="silu", upstream=upstream, schedule=SMALL
    )
    for actual, exact in zip((value, *found), (y, *expected.values()), strict=True):
        assert_close(actual, exact)


def test_second_derivatives_stream(either, monkeypatch):
    x, weight, bias, upstream = sample((3, 4, 3, 2))
    second = credit.grad(credit.grad(ops.group_norm, ("x", "weight")), ("x", "weight"))
    call = functools.partial(second, x, 2, weight, upstream=upstream, upstream_=(x[::-1], bias))
    with numpy_route():
        expected = call()
    in_parts_of(monkeypatch, 2, x)
    for actual, whole in zip(call(schedule=SMALL), expected, strict=True):
        np.testing.assert_allclose(actual, whole, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_gpu_holds_only_a_few_chunks(monkeypatch, is_pinned):
    monkeypatch.setattr(threads, "core_count", lambda: 1)
    peaks = []
    for count in (5, 9):
        x, weight, bias, upstream = sample((count, 8, 3, 4))
        expected = reference(x, 2, weight, bias, upstream, 1e-5, None)[0]
        in_parts_of(monkeypatch, 1, x)
        with moving_driver.installed() as fake:
            if is_pinned:
                x = np.moveaxis(fake.pinned_copy(np.moveaxis(x, 1, -1)), -1, 1)
            assert str(ops.group_norm.explain(x, 2)) == str(ops.group_norm.explain(channels_last(x[:1]), 2))
            assert_close(ops.group_norm(x, 2, weight, bias, out=x, schedule=SMALL), expected)
            assert not fake.live and fake.most_busy_streams == (4 if is_pinned else 2)
        peaks.append(fake.most_bytes)
    assert peaks[0] == peaks[1]


def test_a_large_image_streams_by_groups_if_it_takes_row_kernels(monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: 1)
    x, weight, bias, upstream = sample((2, 16, 8, 8), np.float64)
    monkeypatch.setattr(streaming, "LEAST_BYTES", x[0].nbytes // 2)
    monkeypatch.setattr(streaming, "CHUNK_BYTES", x[0].nbytes // 8)
    with moving_driver.installed() as fake:
        y = ops.group_norm(x, 8, weight, bias, schedule=SMALL)
    assert_close(y, reference(x, 8, weight, bias, upstream, 1e-5, None)[0])
    assert fake.most_bytes < x[0].nbytes


def test_chunks_use_a_schedule_that_was_tuned_after_a_call(monkeypatch):
    x = sample((4, 4, 8, 8), np.float64)[0]
    in_parts_of(monkeypatch, 2.5, x)
    monkeypatch.setattr(function, "seconds_per_call", lambda _, rivals, __: [*range(len(rivals), 0, -1)])
    with moving_driver.installed() as fake:
        ops.group_norm(x, 2)
        before = ops.group_norm.schedule(x, 2)
        winner, launches = ops.group_norm.tune(x, 2, candidates=2), []
        for schedule in (None, winner, before):
            fake.forget()
            ops.group_norm(x, 2, schedule=schedule)
            launches.append({(each.function, each.grid, each.block) for each in fake.launches})
    assert launches[0] == launches[1] != launches[2]


@pytest.mark.gpu
@pytest.mark.streams
@pytest.mark.parametrize("shape", [(37, 64, 96, 50), (3, 32, 600, 500), (700_001, 16)])
def test_at_full_size(shape):
    x, weight, bias, upstream = sample(shape)
    y, expected = reference(x, 4, weight, bias, upstream, 1e-5, None)
    value, found = credit.value_and_grad(ops.group_norm, ALL)(x, 4, weight, bias, upstream=upstream)
    for actual, exact in zip((value, *found), (y, *expected.values()), strict=True):
        assert_close(actual, exact)
