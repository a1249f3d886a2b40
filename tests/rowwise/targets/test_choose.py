"""The chooser, from the shipped H100 profile. Nothing here launches or compiles."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from bench.calls import kernels
from bench.model import points
from bench.model.functions import FUNCTIONS
from bench.model.points import REFERENCE, Point
from credit_numba import Schedule, ops
from credit_numba.cost import devices
from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.kernel.buffer import blank
from credit_numba.kernel.limits import ARCHITECTURES
from credit_numba.rowwise.targets.cuda.schedule.geometry import launch_of

any_point = st.builds(
    Point,
    st.sampled_from(sorted(FUNCTIONS.keys() - {"top_k", "sample_top_k", "filter_logits", "cross_entropy"})),
    st.integers(0, 30).flatmap(lambda power: st.integers(1, 2**power)),
    st.integers(0, 28).flatmap(lambda power: st.integers(1, 2**power)),
    st.sampled_from(["float32", "bfloat16", "float64"]),
    run=st.just(1),
    padding=st.sampled_from([0, 3]),
).filter(lambda point: point.rows * point.width < 2**38)


def chosen(*point):
    return Point(*point).plan(REFERENCE).schedule


def estimate_of(point, schedule, profile=REFERENCE.costs.profile):
    target = REFERENCE._replace(costs=devices.Source(profile, "a test"))
    estimates = point.plan(target, schedule).ranking().estimates
    return type(estimates)._make(column[0] for column in estimates)


@settings(max_examples=150)
@given(any_point, st.sampled_from(list(ARCHITECTURES.values())))
def test_every_ranked_schedule_can_launch_and_has_a_time(point, limits):
    plan = point.plan(REFERENCE._replace(limits=limits))
    ranking = plan.ranking()
    assert np.all(np.isfinite(ranking.estimates.seconds) & (ranking.estimates.seconds > 0))
    assert len({variant.schedule() for variant in ranking.legal}) == len(ranking.legal)
    for variant in ranking.legal:
        launch_of(variant, point.rows, plan.sizes).check(limits)


@settings(max_examples=100)
@given(any_point, st.booleans(), st.data())
def test_a_complete_schedule_names_its_kernel(point, invariant, data):
    variant = data.draw(
        st.sampled_from(point.plan(REFERENCE, Schedule(batch_invariant=invariant)).ranking().legal)
    )
    assert point.plan(REFERENCE, variant.schedule(invariant)).variant == variant


def test_the_plane_of_shapes():
    assert chosen("softmax", 131072, 8).rows_per_block >= 32
    assert chosen("softmax", 1, 2**28).split >= 132
    assert chosen("softmax", 32, 2**22).split >= 8
    wide = chosen("layer_norm_backward", 2048, 65536)
    assert (wide.cluster >= 4, wide.keep != "reread", wide.exchange) == (True, True, "async")


def test_a_cross_entropy_gets_the_schedule_that_measured_best():
    """On an H100 its nearest rival took 630 µs against 578."""
    logits, target = blank((8192, 50257), BFLOAT16), blank((8192,), np.dtype(np.int64))
    loss = credit.value_and_grad(ops.cross_entropy).schedule(logits, target)
    assert (loss.cluster, loss.threads, loss.keep) == (2, 256, "shared")


def test_a_block_that_might_run_alone_gives_way_to_a_close_rival():
    """With 512 threads this kernel outgrows its bound, and reached 73% of an H100's ceiling, against 98%."""
    assert chosen("pearson_backward", 4096, 65537).threads == 256


def test_some_inputs_stay_on_chip_when_all_cannot():
    """Three rows of 1.5 MiB, and a cluster holds 3.5."""
    ranking = Point("weighted_variance_backward", 512, 393216).plan(REFERENCE).ranking()
    assert len(ranking.legal[0].kept) in (1, 2)
    assert any(len(variant.kept) == 3 for variant, _ in ranking.illegal)


def test_occupancy_and_waves():
    """Slices of 64 KiB fit three to a multiprocessor, and clusters of 4 can use 120 of them."""
    estimate = estimate_of(Point("softmax", 900, 65536), Schedule(4, 128, "shared"))
    assert (estimate.blocks_per_multiprocessor, estimate.waves) == (3, 10)


def test_rereads_reach_memory_only_when_the_rows_in_flight_outgrow_l2():
    point, schedule = Point("softmax", 4096, 65536), Schedule(1, 256, "reread")
    assert estimate_of(point, schedule).memory_bytes == pytest.approx(16, rel=0.02)
    assert estimate_of(point._replace(rows=16), schedule).memory_bytes == pytest.approx(8, rel=0.02)
    roomy = dataclasses.replace(REFERENCE.costs.profile, l2_bytes=2**32)
    assert estimate_of(point, schedule, roomy).memory_bytes == pytest.approx(8, rel=0.02)


def test_times_follow_the_profile():
    point, h100 = Point("softmax", 4096, 65536), REFERENCE.costs.profile
    halved = dataclasses.replace(h100, copy_bandwidth=h100.copy_bandwidth / 2)
    assert estimate_of(point, None, halved).seconds / estimate_of(point, None).seconds == pytest.approx(
        2, rel=0.15
    )


def test_the_name_of_a_function_does_not_matter():
    def renamed(x):
        return credit.ops.quantize_rows.__wrapped__(x)

    for shape in [(4096, 65536), (3, 1000), (1, 2**22)]:
        x = np.empty(shape, np.float32)
        assert credit.rowwise(renamed).schedule(x) == credit.ops.quantize_rows.schedule(x)


def test_no_held_out_function_was_fitted():
    assert len(points.HELD_OUT) >= 100
    assert not {point.function for point in points.HELD_OUT} & {point.function for point in points.FIT}


@pytest.mark.parametrize("width", [8, 1000, 4096, 50257, 262144])
def test_a_few_kernels_serve_every_number_of_rows(width):
    assert kernels.count(ops.softmax, [(rows, width) for rows in kernels.spread(100, 2**17)]) <= 5


@settings(max_examples=50)
@given(any_point)
def test_a_calls_choice_is_predicted_to_be_near_the_best(point):
    legal, estimates, _ = (plan := point.plan(REFERENCE)).ranking()
    loss = estimates.seconds[legal.index(plan.variant)] - estimates.seconds[0]
    assert legal[0].retain_with_row or points.is_near(loss / estimates.seconds[0], loss)


def test_widths_share_their_kernels():
    assert kernels.count(ops.softmax, [(4096, width) for width in range(4000, 4100)]) <= 6
