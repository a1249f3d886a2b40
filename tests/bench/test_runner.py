"""The runner and the command, on a suite that only counts."""

import json
import math
import os
import sys
from typing import NamedTuple

import pytest

from bench import __main__ as command
from bench.harness import runner
from bench.harness.results import FormatError, Record, Results, Run, load, save
from bench.harness.suite import Sharing, Suite
from bench.report import pages


class Point(NamedTuple):
    name: str


class Toy(Suite):
    device, sharing = "cpu", Sharing.ONE_PROCESS
    ms, broken = 1.0, ()

    def points(self):
        return [Point(f"{op}/{size}") for op in ("add", "sort") for size in ("8x8", "8x16")]

    def contenders(self, point):
        return ["ours", "ours:slow", "numpy"]

    def measure(self, task):
        for name in task.contenders:
            with task.suspecting(name):
                assert name not in self.broken
        return [Record(task.point.name, name, {"ms": [self.ms]}) for name in task.contenders]


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setitem(command.SUITES, "toy", "bench.harness.suite:Toy")
    monkeypatch.setattr("bench.harness.suite.Toy", Toy, raising=False)
    monkeypatch.setitem(pages.TABLES, "toy", {})
    return lambda options="": command.main(["toy", f"--output={tmp_path}", *options.split()])


def times(path):
    return {(record.point, record.contender): record["ms"] for record in load(path, "toy").records}


def test_a_partial_run_replaces_only_its_own_records(run, tmp_path, monkeypatch):
    assert run() == 0
    before = times(tmp_path / "toy.json")
    monkeypatch.setattr(Toy, "ms", 2.0)
    assert run("--points sort/*16 8x8/add --contenders ours:slow") == 0
    changed = {("add/8x8", "ours:slow"): 2.0, ("sort/8x16", "ours:slow"): 2.0}
    assert list(times(tmp_path / "toy.json").items()) == list((before | changed).items())
    assert len(load(tmp_path / "toy.json", "toy").runs) == 2


@pytest.mark.parametrize(("wanted", "found"), [("ours", "ours ours:slow"), ("ours: numpy", "ours numpy")])
def test_contenders_are_chosen_by_library_or_by_form(run, wanted, found, capsys):
    assert run(f"--list --points sort/8x8 --contenders {wanted}") == 0
    assert capsys.readouterr().out == f"sort/8x8: {found}\n"


def test_another_card_gets_a_folder_of_its_own(run, tmp_path, monkeypatch):
    run()
    saved = (tmp_path / "toy.json").read_bytes()
    monkeypatch.setattr(runner, "describe_environment", lambda *_: {"card": "NVIDIA H200/NVL"})
    assert run("--points add") == run("--points sort/8x8") == 0
    assert (tmp_path / "toy.json").read_bytes() == saved
    assert len(times(tmp_path / "nvidia-h200-nvl" / "toy.json")) == 9


def test_a_deadline_keeps_what_was_measured_and_the_rest_can_follow(run, tmp_path, monkeypatch, capsys):
    measured, measure = [], Toy.measure
    monkeypatch.setattr(Toy, "measure", lambda *both: measured.append(both[1].point) or measure(*both))
    monkeypatch.setattr("time.monotonic", lambda: len(measured))
    assert run("--deadline 3") == 1
    assert "--points sort/8x16" in capsys.readouterr().err
    assert len(times(tmp_path / "toy.json")) == 9
    assert run("--missing") == 0
    assert measured == Toy.points(None)


@pytest.mark.parametrize(("broken", "code"), [("numpy", 0), ("ours:slow", 1)])
def test_a_contender_that_breaks_a_task_loses_only_its_own_record(run, tmp_path, monkeypatch, broken, code):
    monkeypatch.setattr(Toy, "broken", [broken])
    assert run() == code
    records = load(tmp_path / "toy.json", "toy").records
    assert [record.is_timed for record in records] == [record.contender != broken for record in records]


def test_with_no_suspect_a_task_is_repeated_then_loses_its_peers_then_everything(run, tmp_path, monkeypatch):
    tried = []
    monkeypatch.setattr(Toy, "measure", lambda suite, task: tried.append(len(task.contenders)) or 1 / 0)
    assert run("--points add/8x8") == 1
    assert tried == [3, 3, 2]
    assert all("ZeroDivisionError" in each.failure for each in load(tmp_path / "toy.json", "toy").records)


def test_a_peer_that_is_not_installed_keeps_its_saved_figures(run, tmp_path, monkeypatch):
    run()
    monkeypatch.setitem(runner.PEERS, "numpy", "no_such_module")
    monkeypatch.setattr(Toy, "ms", 2.0)
    assert run("--points add/8x8") == 0
    assert list(times(tmp_path / "toy.json").values())[:3] == [2, 2, 1]


@pytest.mark.parametrize("options", ["--points add/4x4", "--points add mul", "--contenders quack"])
def test_a_choice_that_matches_nothing_is_refused(run, options, capsys):
    assert run(options) == 2
    assert f"{options.split()[-1]} " in capsys.readouterr().err


def test_results_round_trip_with_null_for_nan(tmp_path):
    record = Record("a", "ours", {"ms": [1, 2, 9]}, "1,2", {"x": 0.5, "y": "failed"}, {"y": math.nan}, False)
    record.run = Run({"card": "Ω"}, 3000, {"copy": [0.7]}, "A note.")
    save(results := Results("toy", {"a": {"ours": record}}), tmp_path / "toy.json")
    record.errors["y"] = None
    assert load(tmp_path / "toy.json", "toy") == results


def two_cards(document):
    document["runs"].append({"environment": {"card": "another"}})
    document["records"][-1]["run"] = 1


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda document: document.update(format_version=1), "format version 1"),
        (lambda document: document.update(suite="ops"), "results of 'ops'"),
        (lambda document: document.update(records=[[]]), "not a benchmark's results"),
        (dict.clear, "not a benchmark's results"),
        (two_cards, "cannot take a record from another"),
    ],
)
def test_other_files_are_refused_and_left_alone(run, tmp_path, spoil, complaint):
    run()
    spoil(document := json.loads((path := tmp_path / "toy.json").read_text()))
    path.write_text(text := json.dumps(document))
    with pytest.raises(FormatError, match=complaint):
        load(path, "toy")
    assert run() == 2
    assert path.read_text() == text


def test_a_run_without_torch_says_so(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "bench.rows.suite", raising=False)
    assert command.main(["rows"]) == 2
    assert "torch must be installed" in capsys.readouterr().err


class InWorkers(Toy):
    sharing = Sharing.TURNS

    def prepare(self, task):
        (self.folder / task.point.name.replace("/", "-")).write_text(str(os.getpid()))

    def measure(self, task):
        """It times a task at 1 if this process compiled it, and all the others are compiled too."""
        own = (self.folder / task.point.name.replace("/", "-")).read_text() == str(os.getpid())
        self.ms = float(own and len(list(self.folder.glob("*x*"))) == 4)
        return super().measure(task)


def test_workers_compile_first_and_then_take_turns(run, tmp_path, monkeypatch):
    """The only test with real workers, since each spends seconds on importing PyTorch."""
    pytest.importorskip("torch")
    monkeypatch.setattr("bench.harness.suite.Toy", InWorkers)
    assert run("--workers 2") == 0
    assert list(times(tmp_path / "toy.json").values()) == [1] * 12
