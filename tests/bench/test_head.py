"""The head's benchmark, on the CPU at a small shape."""

import pytest

pytest.importorskip("torch")
from bench.head import cli, contenders, measure, results
from credit_numba import ops


@pytest.mark.filterwarnings("ignore:credit_numba found no CUDA GPU")
def test_wrong_and_failing_peers_are_reported_beside_the_rest(monkeypatch, tmp_path, capsys):
    def without_softmax(hidden, weight, target):
        logits = hidden @ weight.T
        return (logits.detach().float().logsumexp(1) - logits[range(len(target)), target]).mean()

    losses = {
        "Wrong": without_softmax,
        "Failing": lambda *inputs: 1 / 0,
        "Ours, chunk_size=8": lambda *inputs: ops.linear_cross_entropy(*inputs, chunk_size=8),
    }
    monkeypatch.setitem(contenders.GROUPS, "pytorch", lambda tokens: contenders.Group(losses, ("Wrong",)))
    ours, wrong, failing, chunked = found = measure.measure(measure.Task("pytorch", (32, 16, 64), "cpu"))
    assert ours.is_right and chunked.is_right and chunked.ours_ms == ours.ms
    assert wrong.ms and not wrong.is_right
    assert failing.ms is None and "ZeroDivisionError" in failing.failure

    results.save(results.Results({}, found), path := tmp_path / "head.json")
    assert cli.main(["--from-json", str(path)]) == 0
    assert "Wrong (inaccurate)" in capsys.readouterr().out
    chunked.error = 0.5
    results.save(results.Results({}, found), path)
    assert cli.main(["--from-json", str(path)]) == 1
