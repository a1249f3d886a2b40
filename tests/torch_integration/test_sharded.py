"""DTensors, on two Gloo processes."""

import math

import pytest

import credit_numba as credit
from tests.support.ranks import run_ranks

torch = pytest.importorskip("torch")
from credit_numba.ops.sharded import partials  # noqa: E402
from tests.torch_integration.support import assert_same_function, leaf  # noqa: E402


def test_two_ranks_agree_with_one_process(tmp_path):
    """Starting a rank takes seconds, so one pair runs every check."""
    assert all(
        "check_compiled" in log for log in run_ranks("tests.torch_integration.sharded_checks", tmp_path)
    )


def test_the_kernels_for_one_shard(backend):
    """The ranks above take the NumPy route."""
    device = "cuda" if backend == "gpu" else "cpu"
    schedule = credit.Schedule(cluster=1, threads=32)
    index, is_kept = torch.tensor([3, -7], device=device), torch.ones(2, dtype=torch.bool, device=device)
    weight = torch.rand(40, device=device)

    def function(logits):
        loss = partials.cross_entropy(logits, index, is_kept, weight, None, True, schedule=schedule)
        entropy = partials.logprob_entropy(logits, index, is_kept, math.pi, schedule=schedule)
        return loss[1], loss[2], loss[4], entropy[3]

    def reference(logits):
        shifted = logits - logits.detach().amax(-1, keepdim=True)
        cooled = shifted / math.pi
        picked = logits[:, 3] * (index == 3)
        return shifted.exp().sum(-1), picked, (weight * shifted).sum(-1), (cooled.exp() * cooled).sum(-1)

    assert_same_function(function, reference, leaf(2, 40, device=device))
