"""The sampling benchmark at a toy size, its checks and its tables."""

import numpy as np
import pytest

from bench.sampling import cli, results
from bench.sampling.jobs import KINDS, WORK, Job
from bench.sampling.results import Figures, Measured, Results

torch = pytest.importorskip("torch")
from bench.sampling import check, contenders, logits  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:credit_numba found no CUDA GPU")


def test_every_job_on_every_kind_of_logits(tmp_path, capsys):
    np.save(saved := tmp_path / "logits.npy", np.random.default_rng(0).standard_normal((2, 300)))
    assert cli.main(["--toy", "--rows=3", f"--model-logits={saved}", "--contenders", "ours", "torch"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("| 3 ") == len(WORK) * len(KINDS)
    assert "WRONG" not in printed and "failed" not in printed


@pytest.mark.parametrize("call", [lambda x: x.argmin(-1), lambda x: 1 / 0], ids=["wrong", "raises"])
def test_a_fault_of_ours_fails_the_run(call, monkeypatch):
    monkeypatch.setitem(contenders.CALLS, "ours", lambda job: call)
    assert cli.main(["--toy", "--rows=2", "--jobs=sample-top-p", "--logits=normal"]) == 1


@pytest.mark.parametrize("is_ours", [False, True])
@pytest.mark.parametrize("name", WORK)
def test_the_checks_find_wrong_results(name, is_ours):
    job = Job(name, "normal", 300, 200, (), "cpu", None)
    x, call = logits.logits_of(job), contenders.CALLS["ours"](job)

    def passes(result):
        return check.is_right(job.work, x, result if isinstance(result, tuple) else (result,), is_ours)

    assert passes(call(x))
    if job.work.op == "sample":
        assert not passes(x.argmin(-1))
        assert not passes(torch.full((300,), -1))
        assert not passes(x.argmax(-1)) or job.work.min_p  # which keeps too few tokens to tell
    elif job.work.op == "topk":
        values, indices = call(x)
        indices[-1, -1] = indices[-1, 0]
        assert not passes((values, indices))
    else:
        assert not passes(x)


def test_a_saved_runs_table_compares_only_right_results(tmp_path, capsys):
    peers = {"torch": Figures(30, 40, True), "sglang": Figures(1, 2), "cake": Figures(failure="no compiler")}
    usual = Measured("topk-64", "normal", 32, 100, 15_000_000, {"ours": Figures(10, 20, True)} | peers)
    hard = Measured("topk-64", "sorted", 32, 100, 15_000_000, {"ours": Figures(25, 30, True)})
    results.save(Results({}, 3000, [usual, hard], []), path := tmp_path / "sampling.json")
    assert cli.main([f"--from-json={path}"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "| 10.0 (20) | 30.0 (40) | failed | 1.0 (2) WRONG | 50% | 3.00× |" in printed
    assert "| 25.0 (30) | 20% | 2.50× |" in printed
    assert "- cake: no compiler" in printed
