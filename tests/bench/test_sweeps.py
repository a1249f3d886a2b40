"""The saved sweeps are the ones that the shipped models came from, and were judged by."""

import functools
import math
from pathlib import Path

import numpy as np
import pytest

from bench.calls import kernels
from bench.harness import ahead
from bench.harness.results import Record, Results, Run, load, save
from bench.harness.schedules import spelled
from bench.harness.suite import CannotRunError
from bench.model import column_sums, functions, points, rivals, traffic
from bench.pipelines import fit
from bench.pipelines.points import LINKS, POINTS
from bench.rows.points import WORKLOADS, Point
from credit_numba import Schedule, ops
from credit_numba.cost import devices, model
from credit_numba.gpu.compiler import compilation_key


def saved(suite):
    return load(Path(__file__).parents[2] / f"bench/results/{suite}.json", suite)


def test_the_chooser_is_as_good_as_documented():
    """If this fails, the documented accuracy is stale: run `python -m bench model --points held-out`."""
    target, losses = points.target_for((results := saved("model")).card), []
    for point in points.HELD_OUT:
        seconds = points.swept_seconds(results, "held-out", point)
        lost = seconds[point.plan(target).schedule] - min(seconds.values())
        losses.append((lost / min(seconds.values()), lost))
    assert len(losses) == 222
    assert sum(points.is_near(*each) for each in losses) >= 201
    assert sum(points.is_far(*each) for each in losses) <= 5


@pytest.mark.parametrize("series", ["rows_at_4096", "rows_at_128256"])
def test_the_documented_kernel_counts_hold(series):
    documented = saved("calls").at("kernels", f"ours:{series}")["kernels"]
    assert kernels.count(ops.softmax, kernels.SERIES[series]) == documented


def test_every_choice_of_column_sums_was_timed():
    """If this fails, the documented accuracy is stale: run `python -m bench sums` again."""
    results = saved("sums")
    for job in column_sums.FIT + column_sums.HELD_OUT:
        assert column_sums.plan_of(job).schedule in column_sums.seconds_at(results, job)


@pytest.mark.parametrize("name", functions.FUNCTIONS)
def test_each_swept_function_matches_its_reference(name):
    torch = pytest.importorskip("torch")
    from bench.harness.timing import as_tuple
    from bench.model import sweep

    torch.manual_seed(0)
    point = points.Point(name, 3, 2000)
    inputs = [0.5 + torch.rand(shape) for shape in point.shapes()]
    checker = sweep._Checker(point, inputs, as_tuple(functions.FUNCTIONS[name].op(*inputs)))
    assert checker.excess() <= 1
    checker.poison()
    assert not checker.excess() <= 1


def test_a_fit_reads_each_gpus_sweep_with_its_own_profile_and_no_held_out_point(tmp_path):
    pytest.importorskip("torch")
    from bench.model import fit, samples

    rows, strips = points.PAPER[0], next(each for each in points.FIT if each.run > 1)
    cases = [
        points.Case("fit", rows),
        points.Case("fit", strips),
        points.Case("held-out", points.HELD_OUT[0]),
    ]
    for name, folder in (("h100", tmp_path), ("h200", tmp_path / "other")):
        results, run = Results("model"), Run({"card": (card := devices.named(name).profile.name)})
        for case in cases:
            legal, estimates, _ = case.point.plan(points.target_for(card)).ranking()
            sweep = {
                spelled(each.schedule()): 1e3 * s for each, s in zip(legal, estimates.seconds, strict=True)
            }
            results.add([Record(case.name, "ours", sweep=sweep, run=run)])
        save(results, folder / "model.json")
    for kind, sweeps in samples.sweeps_in(tmp_path).items():
        assert [each.name for each in sweeps] == [cases[kind == "strips"].name] * 2
        found = samples.Samples(sweeps)
        predicted = fit.predict(found, model.fitted(), model._weights(kind))
        np.testing.assert_allclose(predicted, found.seconds, rtol=1e-4)
    with pytest.raises(CannotRunError, match="has no sweep of rows"):
        samples.sweeps_in(tmp_path / "empty")


def test_a_sweep_finds_each_kernel_that_was_compiled_ahead(monkeypatch, tmp_path):
    """A schedule that the ranking lacks stands for one that fails to compile."""
    point, arch = points.Point("sum_of_squares", 64, 64), points.REFERENCE.limits.target
    kernels_of = functools.partial(rivals.kernels_of, points.REFERENCE)
    jobs = [(point, point.plan(points.REFERENCE).schedule), (point, Schedule(threads=96))]
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path))
    monkeypatch.setattr(ahead, "core_count", lambda: 1)
    ahead.compile_ahead(kernels_of, jobs, arch, math.inf)
    (entry,) = tmp_path.iterdir()
    written = entry.stat().st_ino
    # In another new process, since other tests' overloads change this one's keys.
    ahead.compile_ahead(kernels_of, jobs[:1], arch, math.inf)
    assert [each.stat().st_ino for each in tmp_path.iterdir()] == [written]


def test_rivals_share_a_kernel_only_if_their_sources_and_arguments_agree():
    """At this width some schedules are split and some resident, and their arguments differ."""
    cases = [points.Case("held-out", points.Point("softmax", rows, 2**21)) for rows in (32, 33)]
    kernels = {}
    for case, own in zip(cases, rivals.chosen(cases, points.REFERENCE), strict=True):
        for each in own:
            ((source, arguments),) = rivals.kernels_of(points.REFERENCE, (case.point, each.schedule))
            key = source, compilation_key(arguments, "sm_90a")
            assert kernels.setdefault(each.kernel, key) == key
    assert len({key for _, key in kernels.values()}) > 1


def test_a_fit_needs_the_whole_sweep_from_an_h100():
    results = saved("pipelines")
    sweeps = fit.sweeps_of(results)
    assert all({choice.link for choice in sweeps[point]} == set(LINKS) for point in POINTS)
    results.runs[0].environment["card"] = "NVIDIA H200"
    with pytest.raises(CannotRunError, match="from NVIDIA H200"):
        fit.sweeps_of(results)
    del results.points[POINTS[3].name]
    with pytest.raises(CannotRunError, match="needs mlp/8"):
        fit.sweeps_of(results)


@pytest.mark.parametrize(
    ("dtype", "expected"), [("float32", [12, 16, 16, 12, 20, 5]), ("bfloat16", [6, 8, 8, 6, 10, 3])]
)
def test_least_bytes_per_element(dtype, expected):
    shapes = [Point(workload, 65536, dtype) for workload in WORKLOADS]
    assert [point.least_bytes / point.rows / point.width for point in shapes] == expected


def test_nsight_computes_output():
    lines = ["==PROF== Connected", '"ID","Metric Name","Metric Value"']
    for launch in range(12):
        lines += [
            f'"{launch}","dram__bytes_read.sum","1,000"',
            f'"{launch}","dram__bytes_write.sum","{launch}"',
        ]
    assert traffic.parse("\n".join(lines))[points.TRAFFIC[1].function] == {
        "clustered": 1002,
        "rereading": 1003,
    }
    with pytest.raises(RuntimeError, match="11 launches"):
        traffic.parse("\n".join(lines[:-2]))
