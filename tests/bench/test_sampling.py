"""The sampling benchmark's checks."""

import pytest

from bench.sampling.jobs import WORK, Job

torch = pytest.importorskip("torch")
from bench.sampling import check, contenders, logits  # noqa: E402


@pytest.mark.parametrize("is_ours", [False, True])
@pytest.mark.parametrize("name", WORK)
def test_the_checks_find_wrong_results(name, is_ours):
    job = Job(name, "normal", 300, 200)
    x, call = logits.logits_of(job, "cpu", None), contenders.CALLS["ours"](job, "cpu")

    def passes(result):
        return check.is_right(job.work, x, result if isinstance(result, tuple) else (result,), is_ours)

    assert passes(call(x, torch.tensor([0])))
    if job.work.op == "sample":
        assert not passes(x.argmin(-1))
        assert not passes(torch.full((300,), -1))
        assert not passes(x.argmax(-1)) or job.work.min_p  # which keeps too few tokens to tell
    elif job.work.op == "topk":
        values, indices = call(x, torch.tensor([0]))
        indices[-1, -1] = indices[-1, 0]
        assert not passes((values, indices))
    else:
        assert not passes(x)
