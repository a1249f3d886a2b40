"""Functions whose arguments and results have several lengths, under autograd, torch.compile and export."""

import numpy as np
import pytest

import credit_numba as credit

torch = pytest.importorskip("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402

from tests.torch_integration.support import assert_same_function, leaf  # noqa: E402


@credit.rowwise
def heads(x, w):
    h = x.reshape(-1, len(w))
    return h / np.sqrt((h * h).mean(-1, keepdims=True) + 1) * w


def heads_in_torch(x, w):
    h = x.unflatten(-1, (-1, len(w)))
    return h / ((h * h).mean(-1, keepdim=True) + 1).sqrt() * w


def compiled(function, device, **options):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    return torch.compile(function, backend=counter, fullgraph=True, **options), counter


@pytest.mark.parametrize(
    "then",
    [lambda y: y, lambda y: y.sum() + 100, lambda y: y.sum(-1), lambda y: y.transpose(0, 2).contiguous()],
)
def test_autograd_with_upstreams_in_any_layout(device, then):
    arguments = leaf(4, 12, device=device), leaf(4, device=device)
    assert_same_function(lambda *a: then(heads(*a)), lambda *a: then(heads_in_torch(*a)), *arguments)


def test_double_backward(device):
    ids = torch.tensor([[0, 5, 5], [2, 1, 7]], device=device)
    picked = credit.rowwise(lambda x, ids: np.cumsum(np.tanh(x))[ids])
    x, w = leaf(2, 8, dtype=torch.float64, device=device), leaf(4, dtype=torch.float64, device=device)
    assert torch.autograd.gradgradcheck(lambda x: picked(x, ids), (x,))
    assert torch.autograd.gradgradcheck(lambda x, w: heads(x, w).sum(-1), (x, w))


@pytest.mark.parametrize(
    ("function", "reference", "graphs"),
    [
        (lambda x: np.cumsum(x), lambda x: x.cumsum(-1), 1),
        (lambda x: np.array([x.min(), x.max()]), lambda x: torch.stack([x.amin(-1), x.amax(-1)], -1), 1),
        (lambda x: np.diff(x), lambda x: x.diff(), 3),
        (lambda x: x[:12] * 2, lambda x: x[:, :12] * 2, 3),
        (lambda x: x.reshape(-1, 4) * 2, lambda x: x.unflatten(-1, (-1, 4)) * 2, 3),
    ],
)
def test_a_dynamic_width_is_followed_or_guarded(device, function, reference, graphs):
    op = credit.rowwise(function)
    step, counter = compiled(lambda x: op(x) + 1, device, dynamic=True)
    for rows, width in ((3, 8), (5, 8), (5, 16), (6, 20)):
        assert_same_function(step, lambda x: reference(x) + 1, leaf(rows, width, device=device))
    assert counter.frame_count == graphs


def test_a_shape_that_no_trial_foresaw_is_an_error():
    op = credit.rowwise(lambda x: x[:5] * 2 if len(x) == 13 else x * 2)
    step, _ = compiled(lambda x: op(x), "cpu", dynamic=True)
    step(torch.ones(3, 8))
    with pytest.raises(ValueError, match="other shapes at this length of row"):
        step(torch.ones(3, 13))


def test_a_compiled_graph_follows_a_number_that_shapes_the_result(device):
    top = credit.rowwise(lambda x, k: np.sort(x)[-k:])
    step, _ = compiled(lambda x, k: top(x, k), device)
    for k in (2, 3, 4, 2):
        assert_same_function(step, lambda x, k: x.sort().values[:, -k:], leaf(3, 9, device=device), k)


def test_export_with_a_dynamic_batch():
    class Heads(torch.nn.Module):
        def forward(self, x, w):
            return heads(x, w)

    w, shapes = torch.rand(4), ({0: torch.export.Dim("rows")}, None)
    program = torch.export.export(Heads(), (torch.rand(3, 12), w), dynamic_shapes=shapes)
    x = torch.rand(5, 12)
    torch.testing.assert_close(program.module()(x, w), heads_in_torch(x, w))


@pytest.mark.gpu
@pytest.mark.parametrize("width", [5000, 2**21], ids=["tables on chip", "tables in scratch"])
def test_a_captured_sort_follows_its_input(width):
    ordered, x = credit.rowwise(lambda x: np.sort(x)), torch.randn(2, width, device="cuda")
    ordered.tune(x, candidates=2)
    ordered(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = ordered(x)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert torch.equal(y, x.sort().values)
