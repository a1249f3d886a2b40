import json
import sys

import pytest

from bench.__main__ import main
from bench.harness.results import Ceiling, FormatError, Timing
from bench.ops import cli
from bench.ops.jobs import JOBS, Job, library_of
from bench.ops.results import FORMAT_VERSION, Cell, JobResult, Results, load, save
from bench.ops.summary import summarise

LOSS, NORM = Job("cross_entropy", (4096, 128256)), Job("rms_norm", (32768, 4096))


def cell_at(job, share):
    milliseconds = job.least_bytes / 1e9 / share
    eager = {"wall_samples_ms": [milliseconds / share], "host_samples_ms": [0.1]}
    return Cell([milliseconds], errors={"y": 1e-3}, accurate=True, peak_bytes=job.least_memory, **eager)


@pytest.fixture
def run():
    """A complete run on a card of 1,000 GB/s, with every library at a fixed share of that."""
    shares = {"ours": 0.95, "eager": 0.2, "compile": 0.3, "quack": 0.7, "liger": 0.4}
    jobs = {
        job: JobResult(
            {name: cell_at(job, shares[library_of(name)]) for name in job.contenders},
            {"forward": {"cluster": 4}},
        )
        for job in JOBS
    }
    return Results({"card": "Test card"}, Ceiling(10**9, {"stream": Timing(samples_ms=[1.0])}), jobs)


def unmet(run):
    return {(t.subject, t.figure): t.verdict for t in summarise(run) if t.verdict != "met"}


def test_every_job_has_a_target_and_a_good_run_meets_all(run):
    assert {target.subject for target in summarise(run)} >= {job.name for job in JOBS}
    assert unmet(run) == {}
    assert not run.ours_went_wrong()


def test_least_traffic_and_memory():
    assert (LOSS.least_bytes, NORM.least_bytes) == (4 * 4096 * 128256, 10 * 32768 * 4096)
    assert NORM.least_memory == 8 * 32768 * 4096 + 4 * 4096


def test_the_loss_is_judged_through_autograd_on_both_sides(run):
    cells = run.jobs[LOSS].cells
    cells["quack:with_grad"], cells["ours:new_upstream"] = cell_at(LOSS, 1.0), cell_at(LOSS, 0.7)
    assert unmet(run) == {}
    cells["quack"].samples_ms = cell_at(LOSS, 0.75).samples_ms
    assert unmet(run) == {(LOSS.name, "speed over QuACK through autograd"): "MISSED"}


def test_the_eager_loop_is_judged_apart_from_graph_replay(run):
    small = Job("rms_norm", (2048, 1024))
    run.jobs[small].cells["ours"].host_samples_ms = [0.15]
    run.jobs[LOSS].cells["ours"].wall_samples_ms = run.jobs[LOSS].cells["quack"].wall_samples_ms
    assert unmet(run) == {
        (small.name, "host time over PyTorch's"): "MISSED",
        (LOSS.name, "eager loop: ours, over QuACK"): "MISSED",
    }


def test_a_norm_must_beat_every_form_even_an_inaccurate_one(run):
    cells = run.jobs[NORM].cells
    cells["liger:cute"] = cell_at(NORM, 0.96)
    cells["liger:cute"].accurate = False
    assert unmet(run) == {(NORM.name, "speed over the best peer (Liger)"): "MISSED"}


def test_a_peer_that_failed_might_have_won(run):
    run.jobs[NORM].cells["liger"].failure = "crashed"
    assert unmet(run) == {(NORM.name, "speed over the best peer (QuACK)"): "incomplete"}
    assert not run.ours_went_wrong()


def test_a_fast_but_inaccurate_answer_meets_no_target(run):
    run.jobs[LOSS].cells["ours"].accurate = False
    assert [subject for subject, _ in unmet(run)] == [LOSS.name, LOSS.name, "all of ours"]
    assert run.ours_went_wrong()


def test_a_spare_copy_in_any_of_our_forms_misses_the_memory_target(run):
    run.jobs[LOSS].cells["ours:new_upstream"].peak_bytes += LOSS.least_bytes // 2
    assert unmet(run) == {("all of ours", "most memory beyond the least"): "MISSED"}


def test_a_partial_run_claims_nothing_it_did_not_measure(run):
    del run.jobs[LOSS]
    assert sorted(unmet(run).values()) == ["incomplete", "incomplete", *["not measured"] * 4]


def test_round_trip_and_another_version(run, tmp_path):
    path = tmp_path / "ops.json"
    save(run, path)
    assert load(path) == run
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(FormatError, match="format version"):
        load(path)


def test_tables_are_redrawn_without_torch_or_matplotlib(run, tmp_path, monkeypatch):
    for name in ("torch", "triton", "matplotlib"):
        monkeypatch.setitem(sys.modules, name, None)
    cells = run.jobs[LOSS].cells
    cells["quack"] = Cell(failure="does not compile")
    cells["liger"].captured = cells["eager"].accurate = False
    save(run, tmp_path / "ops.json")
    assert main(["ops", "--from-json", str(tmp_path / "ops.json"), "--output", str(tmp_path / "new")]) == 0
    markdown = (tmp_path / "new" / "ops.md").read_text()
    for expected in ("| failed", "QuACK: does not compile", "(40%)+", "(20%)*", "cluster 4"):
        assert expected in markdown


def test_jobs_are_chosen_by_op_or_by_name():
    jobs = cli.select_jobs(cli.parse(["--jobs", "jsd", NORM.name]))
    assert jobs == [NORM, Job("jsd", (4096, 151936))]
