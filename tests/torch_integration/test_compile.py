"""torch.compile, and the custom op beneath it."""

import collections
import os
import subprocess
import sys

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.cli.explain import ROW_OPS
from credit_numba.rowwise.runtime.op_impl import impl

torch = pytest.importorskip("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import credit_numba.torch as ours  # noqa: E402
from credit_numba.torch import custom_op  # noqa: E402
from tests.torch_integration.support import as_tuple, assert_near, assert_same_function, leaf  # noqa: E402

Moments = collections.namedtuple("Moments", "centred mean")
ROWS, PER_ROW, SHARED, LABELS = (3, 8), (3,), (8,), "labels"
SAMPLES = {
    "softmax": (ROWS, 0),
    "log_softmax": (ROWS,),
    "logsumexp": (ROWS,),
    "layer_norm": (ROWS, SHARED, SHARED),
    "rms_norm": (ROWS, SHARED, 1e-6, ROWS),
    "cross_entropy": (ROWS, LABELS),
    "cross_entropy_with_grad": (ROWS, LABELS),
    "logprob_entropy": (ROWS, LABELS),
    "kl_div": (ROWS, ROWS),
    "jsd": (ROWS, ROWS),
    "group_norm": ((3, 8, 2), 2, SHARED, SHARED),
    "pearson": (ROWS, ROWS),
    "quantize_rows": (ROWS,),
    "topk": (ROWS, 3),
    "filter_logits": (ROWS, 0.7, 5, 0.9),
    "sample": (ROWS, 0.7, 5, 0.9),
    "lars_step": (ROWS, ROWS, ROWS),
    "layer_norm_backward": (ROWS, ROWS, SHARED),
    "pearson_backward": (ROWS, ROWS, PER_ROW),
    "softmax_logits_backward": (ROWS, ROWS),
    "weighted_variance_backward": (ROWS, ROWS, ROWS),
}


@credit.rowwise
def moments(x, scale=1.0, finish=None):
    centred = (x - x.mean()) * scale
    return Moments(finish(centred) if finish else centred, x.mean())


def sample(name, device="cpu"):
    def make(kind):
        if kind == LABELS:
            return torch.arange(3, device=device)
        return (torch.rand(kind, device=device) + 0.5).requires_grad_() if isinstance(kind, tuple) else kind

    return tuple(map(make, SAMPLES[name]))


@pytest.fixture
def compiler(device):
    torch.compiler.reset()
    return CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")


@pytest.mark.parametrize(
    ("name", "place"),
    [
        *[(name, "cpu") for name in SAMPLES],
        *[pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in ("layer_norm", "cross_entropy")],
    ],
)
def test_opcheck(name, place):
    op, arguments = getattr(ops, name), sample(name, place)
    if name in ("quantize_rows", "sample"):
        arguments[0].requires_grad_(False)  # opcheck's own loss fails when the first result is an integer
    named = {"seed": 1, "logprob": True} if name == "sample" else {}
    operands = custom_op.operands(impl(op), impl(op).bind(arguments, named)[0], None)
    assert set(torch.library.opcheck(torch.ops.credit_numba.rowwise.default, operands).values()) == {
        "SUCCESS"
    }


def test_every_op_has_a_sample():
    assert SAMPLES.keys() == set(ROW_OPS)


@pytest.mark.parametrize("name", ["rms_norm", "cross_entropy", "group_norm", "topk", "filter_logits"])
def test_meta_and_fake_tensors(name):
    def described(device):
        arguments = sample(name, device)
        results = as_tuple(getattr(ops, name)(*arguments))
        gradients = torch.autograd.grad(results[0].sum(), arguments[0])
        assert {each.device.type for each in results} == {device}
        return [(each.shape, each.stride(), each.dtype) for each in (*results, *gradients)]

    expected = described("cpu")
    assert described("meta") == expected
    with FakeTensorMode():
        assert described("cpu") == expected


def test_a_model_compiles_once_for_every_batch_size(device, compiler):
    norm, loss = ours.LayerNorm(24, device=device), ours.CrossEntropyLoss(label_smoothing=0.1)

    def model(x, target):
        return loss(x + checkpoint(norm, x.sin(), use_reentrant=False), target)

    def reference(x, target):
        hidden = x + torch.nn.functional.layer_norm(x.sin(), (24,))
        return torch.nn.functional.cross_entropy(hidden, target, label_smoothing=0.1)

    compiled = torch.compile(model, backend=compiler, fullgraph=True, dynamic=True)
    counts = set()
    for rows in (3, 4, 7):
        assert_same_function(
            compiled, reference, leaf(rows, 24, device=device), torch.arange(rows).to(device)
        )
        counts.add(compiler.frame_count)
    assert len(counts) == 1


def test_numbers_functions_schedules_and_named_results(device, compiler):
    @torch.compile(backend=compiler, fullgraph=True)
    def function(x, scale):
        result = moments(x, scale, np.tanh, schedule=credit.Schedule(cluster=1, threads=32))
        return result.centred, result.mean

    def reference(x, scale):
        return ((x - x.mean(-1, keepdim=True)) * scale).tanh(), x.mean(-1)

    for scale in (0.5, 2.0):
        assert_same_function(function, reference, leaf(3, 24, device=device), scale)


def test_a_number_in_a_tensor_changes_without_compiling():
    counter = CompileCounterWithBackend("aot_eager")
    function = torch.compile(lambda x, scale: moments(x, scale).centred, backend=counter, fullgraph=True)
    x = torch.tensor([[0.0, 2.0]])
    assert [function(x, torch.tensor(scale))[0, 1].item() for scale in (2.0, 3.0, 4.0)] == [2, 3, 4]
    assert counter.frame_count == 1


def test_out(device, compiler):
    function = torch.compile(lambda x, out: ops.softmax(x, out=out), backend=compiler, fullgraph=True)
    x, out = torch.randn(3, 24, device=device), torch.empty(3, 24, device=device)
    function(x, out)
    assert_near(out, x.softmax(-1))


def test_ops_that_look_alike_stay_apart():
    function = torch.compile(lambda op, x: op(x), backend="aot_eager", fullgraph=True)
    rivals = credit.rowwise(lambda x: x + 1), credit.rowwise(lambda x: x + 2)
    assert [function(op, torch.zeros(2)).tolist() for op in rivals] == [[1, 1], [2, 2]]


def test_graph_breaks_leave_launches_untraced():
    @torch.compile(backend="aot_eager")
    def step(x, scale):
        moments(x, scale).centred.square().sum().backward()

    x = leaf(3, 8)
    step(x, np.float32(2))
    assert_near(x.grad, 8 * (x - x.mean(-1, keepdim=True)))


FIRST_CALL = """
import sys
import credit_numba as credit
assert "torch" not in sys.modules
import torch
edited = credit.rowwise(lambda x: {body})
x = torch.ones(2, 4, device="{device}", requires_grad=True)
result = torch.compile(lambda x: edited(x), backend="{backend}", fullgraph=True)(x)
result.sum().backward()
print(result.sum().item(), x.grad.sum().item())
"""


def first_call(folder, **fields):
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(folder), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    command = [sys.executable, "-c", FIRST_CALL.format(**fields)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.split()


def test_the_first_call_of_a_process_may_be_compiled(tmp_path):
    assert first_call(tmp_path, body="3 * x", device="cpu", backend="aot_eager") == ["24.0", "24.0"]


@pytest.mark.gpu
def test_an_edited_function_is_not_served_from_inductors_cache(tmp_path):
    for body, expected in (("3 * x", ["24.0", "24.0"]), ("(x * x).sum()", ["8.0", "16.0"])):
        assert first_call(tmp_path, body=body, device="cuda", backend="inductor") == expected


def test_dynamo_does_not_walk_the_loaded_modules():
    """Another thread's import would then fail the compile."""
    guarded = []

    def keep_all(guards):
        guarded.extend(guard.name for guard in guards)
        return [True] * len(guards)

    options = {"guard_filter_fn": keep_all}
    torch.compile(lambda x: ops.softmax(x), backend="eager", fullgraph=True, options=options)(
        torch.ones(2, 8)
    )
    assert any("softmax" in name for name in guarded)
    assert not [name for name in guarded if "sys.modules" in name]
