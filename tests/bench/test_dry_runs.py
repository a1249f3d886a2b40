"""Every suite on the CPU, through the real runner. Each also has to notice a wrong answer."""

import itertools
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from bench.__main__ import SUITES, main  # noqa: E402
from bench.harness import results, runner  # noqa: E402
from bench.report import pages  # noqa: E402
from credit_numba import CreditError, ops  # noqa: E402
from tests.bench import tiny  # noqa: E402
from tests.bench.dry_run import stand_ins  # noqa: E402

# A few points of the longer suites reach all of their code.
CHOSEN = {
    "ops": "--points cross_entropy rms_norm group_norm --contenders ours torch compile:default_mode",
    "head": "--contenders ours:chunks_2 compile",
    "step": "--contenders ours",
    "sampling": "--points normal sample-top-p",
    "rows": "--points quantize_rows",
    "shapes": "--points corner/softmax group_norm_gradients argmax cosine z_score softmax_backward",
    "networks": "--contenders ours:stream torch compile",
    "copies": "--contenders ours:bands_2 torch",
}


@pytest.fixture
def dry_run(monkeypatch, tmp_path):
    """It returns the exit code and the results."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # for the locks

    def run(suite, options=""):
        spying = mock.patch.object(runner.Runner, "run", autospec=True, side_effect=runner.Runner.run)
        with stand_ins(suite), spying as spy, mock.patch.object(pages, "draw"):
            code = main([suite, f"--output={tmp_path / 'results'}", *options.split()])
        return code, spy.call_args and spy.call_args.args[0].results

    return run


@pytest.mark.parametrize("suite", SUITES)
def test_each_suite_runs_and_its_results_can_be_saved_and_drawn(suite, dry_run, tmp_path):
    code, found = dry_run(suite, CHOSEN.get(suite, ""))
    assert code == 0
    assert found.records and not [why for record in found.records for why in record.failures]
    results.save(found, tmp_path / "saved.json")
    again = results.load(tmp_path / "saved.json", suite)
    assert pages.report(again) == pages.report(found)
    assert pages.plots_of(again) or suite != "sampling"


@pytest.mark.parametrize(
    ("suite", "op", "options"),
    [
        ("ops", "softmax", "--points softmax --contenders ours"),
        ("rows", "softmax_logits_backward", "--points softmax_logits_backward/4096 --contenders ours"),
        ("shapes", "group_norm", "--points group_norm --contenders ours"),
        ("sampling", "filter_logits", "--points normal/filter-50"),
        ("pipelines", "attention_block", "--points attention_block --contenders ours"),
    ],
)
def test_a_wrong_answer_fails_the_run(suite, op, options, dry_run, monkeypatch):
    def off_by_a_little(*arguments, **keywords):
        return 1.02 * right(*arguments, **keywords)

    right = getattr(ops, op)
    off_by_a_little.schedule = getattr(right, "schedule", None)
    monkeypatch.setattr(ops, op, off_by_a_little)
    code, found = dry_run(suite, options)
    (ours,) = (record for record in found.records if record.contender == "ours")
    assert code == 1
    assert ours.accurate is False or "wrong" in ours.failure


def test_wrong_and_failing_peers_of_the_head_do_not_fail_the_run(dry_run, monkeypatch):
    from bench.head.contenders import LOSSES

    def without_softmax(hidden, weight, target):
        logits = hidden @ weight.T
        return (logits.detach().float().logsumexp(1) - logits[range(len(target)), target]).mean()

    monkeypatch.setitem(LOSSES, "torch", without_softmax)
    monkeypatch.setitem(LOSSES, "compile", lambda *inputs: 1 / 0)
    code, found = dry_run("head", "--contenders torch compile")
    failing, wrong = found.records
    assert code == 0
    assert wrong.is_timed and wrong["ours_ms"] > 0 and not wrong.accurate
    assert "ZeroDivisionError" in failing.failure


@pytest.mark.parametrize("loss", [1.02, float("nan")])
def test_a_steps_loss_must_match_stocks(loss):
    from bench.step.suite import Step

    found, run = results.Results("step"), results.Run({"card": "a card"})
    found.add(
        results.Record("model/16", name, {"ms": 1, "losses": [2, last]}, accurate=None, run=run)
        for name, last in {"ours": loss, "liger": 1.001, "torch": 1}.items()
    )
    Step(mock.Mock()).review(found)
    assert [record.accurate for record in found.records] == [False, True, True]


def test_a_schedule_that_does_not_compile_loses_only_its_own_time(dry_run, monkeypatch):
    patches, failure = tiny.model(), [CreditError("it does not compile")]
    patches["bench.model.sweep._registers"] = mock.Mock(
        side_effect=itertools.chain(failure, itertools.repeat(32))
    )
    monkeypatch.setattr(tiny, "model", lambda: patches)
    code, found = dry_run("model", "--points held-out")
    (record,) = found.records
    assert (
        code == 1
        and len(record.failures) == 1
        and len(record.sweep) == len(record.figures["registers"]) + 1 > 1
    )


def test_a_models_logits(dry_run, tmp_path, capsys):
    np.save(saved := tmp_path / "logits.npy", np.random.default_rng(0).standard_normal((2, 300)))
    code, found = dry_run("sampling", f"--model-logits={saved} --points model/topk-64 --rows 5")
    assert (code, list(found.points)) == (0, ["model/topk-64/5"])
    saved.write_text("not an array")
    assert dry_run("sampling", f"--model-logits={saved}")[0] == 2
    assert "needs a 2-D .npy file" in capsys.readouterr().err


@pytest.mark.parametrize("suite", ["ops", "head", "step", "language", "rows", "pipelines", "calls"])
def test_the_saved_records_are_the_suites_own(suite, capsys):
    assert main([suite, "--list"]) == 0
    listed = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    saved = results.load(Path(__file__).parents[2] / "bench/results" / f"{suite}.json", suite)
    assert all(record.contender in listed[record.point].split() for record in saved.records)


def test_the_check_of_host_arrays_sees_a_wrong_row_sum_or_nan(monkeypatch):
    from bench.host import work

    monkeypatch.setattr(work, "_BLOCK_ELEMENTS", 16)
    x, dy, (weight, *_) = np.random.default_rng(0).standard_normal((3, 99, 8), np.float32)
    reference = work.NUMPY["layer_norm_gradients"]
    assert work.error_of(reference, (x, dy, weight), reference(x, dy, weight)) < 1e-5
    for spoilt in range(3):
        (results := reference(x, dy, weight))[spoilt][1] *= 1.01
        assert work.error_of(reference, (x, dy, weight), results) > 1e-4
    (y := work.softmax(x))[1, 1] = np.nan  # in a block that is not compared
    assert np.isnan(work.error_of(work.softmax, [x], y))
