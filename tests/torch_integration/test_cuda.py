"""Streams, graphs, threads and memory."""

import concurrent.futures

import pytest

from credit_numba import ops
from credit_numba.dispatch.launch_cache import shortcuts

torch = pytest.importorskip("torch")
from torch.nn import functional  # noqa: E402

from credit_numba.torch import speculation  # noqa: E402
from tests.torch_integration.support import assert_near, exact, leaf  # noqa: E402

pytestmark = pytest.mark.gpu
BUSY_CYCLES = 10**9  # about half a second
# One shape, so that the tests share their kernels.
ROWS, WIDTH = 128, 32768


class Model:
    def __init__(self):
        self.x, self.weight = leaf(ROWS, WIDTH, device="cuda"), leaf(WIDTH, device="cuda")
        self.target = torch.randint(WIDTH, (ROWS,), device="cuda")
        self.scale = torch.ones((), device="cuda")

    def loss(self, x, weight):
        return ops.cross_entropy(ops.rms_norm(x, weight), self.target) * self.scale

    def step(self, function=None):
        loss = (function or self.loss)(self.x, self.weight)
        return loss.detach(), *torch.autograd.grad(loss, (self.x, self.weight))

    def change(self, scale):
        self.x.detach().normal_()
        self.scale.fill_(scale)

    def check(self, results):
        x, weight = exact(self.x), exact(self.weight)
        loss = functional.cross_entropy(functional.rms_norm(x, (WIDTH,), weight, 1e-6), self.target)
        loss = loss * self.scale
        for result, expected in zip(results, (loss, *torch.autograd.grad(loss, (x, weight))), strict=True):
            assert_near(result, expected)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(speculation, "MIN_BYTES", 0)
    shortcuts.forget()
    model = Model()
    model.step()
    torch.cuda.synchronize()
    return model


def test_a_step_on_a_side_stream_waits_for_nothing(model):
    with torch.cuda.stream(side := torch.cuda.Stream()):
        # Loading a kernel may wait, and so may the allocator's first blocks for a stream.
        model.change(2), model.step(), torch.cuda._sleep(1)
        torch.cuda.set_sync_debug_mode("error")
        try:
            torch.cuda._sleep(BUSY_CYCLES)
            model.change(3)
            results = model.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert not side.query()
        model.check(results)


def test_warm_steps_follow_their_upstreams(model):
    assert ops.cross_entropy(model.x, model.target).grad_fn.guess
    for scale in (1, 1, 8, 8, 8, 3, 1):
        model.change(scale)
        model.target[scale:].random_(WIDTH)
        model.target[:scale] = -100
        model.check(model.step())


@pytest.mark.parametrize("has_guessed", [True, False])
def test_a_captured_step_follows_its_inputs(model, monkeypatch, has_guessed):
    if not has_guessed:
        monkeypatch.setattr(speculation, "_latest", {})
        shortcuts.forget()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = model.step()
    for scale in (1, 8, 8, 1):
        model.change(scale)
        graph.replay()
        model.check(results)


def test_the_passes_captured_apart(model):
    forward, backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(forward):
        loss = ops.cross_entropy(model.x, model.target)
    with torch.cuda.graph(backward, pool=forward.pool()):
        (gradient,) = torch.autograd.grad(loss, model.x, model.scale, retain_graph=True)
    (expected,) = torch.autograd.grad(functional.cross_entropy(x := exact(model.x), model.target), x)
    forward.replay()
    for scale in (4, 1, 4):
        model.scale.fill_(scale)
        backward.replay()
        assert_near(gradient, scale * expected)


def test_inductors_cuda_graphs(model):
    compiled = torch.compile(model.loss, mode="reduce-overhead", fullgraph=True)
    for scale in (1, 2, 3, 4):
        torch.compiler.cudagraph_mark_step_begin()
        model.change(scale)
        model.check(model.step(compiled))


def test_a_backward_pass_that_starts_with_our_kernel_on_a_new_thread():
    x, upstream = leaf(4, 24, device="cuda"), torch.randn(4, 24, device="cuda")

    def backward(result):
        with torch.autograd.set_multithreading_enabled(False):
            return torch.autograd.grad(result, x, upstream)[0]

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        gradient = pool.submit(backward, ops.softmax(x)).result()
    assert_near(gradient, backward(x.softmax(-1)))


def test_a_parameter_on_the_host():
    x, weight = torch.randn(4, 24, device="cuda"), leaf(24)
    ops.rms_norm(x, weight).sum().backward()
    assert_near(weight.grad, functional.rms_norm(x, (24,), eps=1e-6).sum(0).cpu())


def test_a_scaled_float16_loss_keeps_small_gradients_in_little_memory(launches, monkeypatch):
    monkeypatch.setattr(speculation, "_latest", {})
    logits = torch.zeros(4096, 32768, dtype=torch.float16, device="cuda", requires_grad=True)
    target = torch.zeros(4096, dtype=torch.int64, device="cuda")
    for _ in range(3):
        logits.grad = None
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        loss = ops.cross_entropy(logits, target)
        (1024 * loss).backward()
        assert torch.cuda.max_memory_allocated() - before < logits.nbytes + 2**22
        assert loss.item() == pytest.approx(15 * 0.69314718, rel=1e-5)
        assert (logits.grad[:, 1:] == 2**-17).all()
    assert [bool(skip) for skip in launches if skip is not None][1::2] == [False, False, True]


def test_a_norm_needs_only_its_output_and_gradients():
    x = torch.ones(4096, WIDTH, device="cuda", requires_grad=True)
    weight, upstream = leaf(WIDTH, device="cuda"), torch.ones_like(x)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ops.rms_norm(x, weight).backward(upstream)
    assert torch.cuda.max_memory_allocated() - before < 2.1 * x.nbytes
