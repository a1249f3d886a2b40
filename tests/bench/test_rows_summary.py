import pytest

from bench.rows.points import MAIN_POINTS, WORKLOADS, Point
from bench.rows.results import FirstCall, Timing
from bench.rows.summary import summarise

WIDE = Point("lars_step", 65536)


def slow_down(results, point, factor):
    results.points[point]["ours"].samples_ms[0] *= factor


@pytest.mark.parametrize(
    ("dtype", "expected"), [("float32", [12, 16, 16, 12, 20, 5]), ("bfloat16", [6, 8, 8, 6, 10, 3])]
)
def test_least_bytes_per_element(dtype, expected):
    points = [Point(workload, 65536, dtype) for workload in WORKLOADS]
    assert [point.least_bytes / point.rows / point.width for point in points] == expected


def test_figures_of_a_run_that_meets_every_target(results):
    figures = summarise(results)
    assert results.ceiling.gb_per_s == pytest.approx(1000)
    assert figures["least_share"].value == pytest.approx(1)
    assert figures["least_over_peers"].value == pytest.approx(1 / 0.8)
    assert figures["least_over_others"].value == pytest.approx(1 / 0.96)
    assert figures["mean_over_compile"].value == pytest.approx(2)
    assert figures["mean_over_baselines"].value == pytest.approx(1 / 0.9)
    assert figures["wins_over_peers"].value == 30
    assert {figure.verdict for figure in figures.values()} == {"pass", ""}


def test_one_slow_point_fails_the_minima_but_only_dents_the_means(results):
    slow_down(results, WIDE, 2)
    slow_down(results, Point("lars_step", 262144), 2)
    figures = summarise(results)
    assert figures["least_share"].value == pytest.approx(0.5)
    assert figures["least_share"].verdict == figures["least_over_peers"].verdict == "FAIL"
    assert figures["wins_over_peers"].value == 29
    assert figures["mean_over_compile"].value == pytest.approx(2 * 0.5 ** (1 / 6))
    assert figures["mean_over_compile"].verdict == figures["very_wide"].verdict == "pass"


def test_a_partial_run_can_fail_a_minimum_but_never_pass(results):
    del results.points[MAIN_POINTS[0]]
    assert summarise(results)["least_share"].verdict == "incomplete"
    slow_down(results, WIDE, 2)
    assert summarise(results)["least_share"].verdict == "FAIL"
    results.points.clear()
    assert summarise(results)["least_share"].verdict == "not measured"


def test_a_wrong_answer_has_no_time_and_fails_its_targets(results):
    results.points[WIDE]["ours"].failure = "wrong answer"
    assert results.ms(WIDE, "ours") is None
    assert summarise(results)["least_share"].verdict == "FAIL"


def test_a_failed_peer_is_not_a_point_won(results):
    results.points[WIDE]["triton"] = Timing(failure="crashed")
    figures = summarise(results)
    assert figures["wins_over_peers"].value == 29
    assert figures["least_over_peers"].verdict == "incomplete"


def test_a_column_with_no_legal_schedule_is_left_out_of_the_best(results):
    results.points[WIDE]["one_block"] = Timing()
    assert results.speedup(WIDE, ("one_block", "triton")) == pytest.approx(1 / 0.8)


def test_first_call_limits_are_upper_bounds(results):
    results.first_calls["lars_step"] = FirstCall(3.1, allocator_extra_bytes=1 << 30)
    figures = summarise(results)
    assert figures["first_call"].verdict == figures["scratch"].verdict == "FAIL"
