"""The drop-in modules under PyTorch's tracers, and on the tensors that only PyTorch's own operations take."""

import copy
import io

import pytest

torch = pytest.importorskip("torch")
import credit_numba.torch as ours  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(torch.jit|nested tensors)", "ignore::torch.jit.TracerWarning"
)
MODULES = [
    ("LayerNorm", ((6, 8),), {}),
    ("RMSNorm", (8,), {}),
    ("GroupNorm", (2, 6), {}),
    ("CrossEntropyLoss", (torch.arange(1.0, 7),), {"label_smoothing": 0.1, "ignore_index": 1}),
]
EXTRAS = [
    ("GroupNorm", (2, 6), {"activation": "silu"}),
    ("CrossEntropyLoss", (torch.arange(1.0, 7),), {"softcap": 2, "z_loss": 0.1, "ignore_index": 1}),
    ("CrossEntropyLoss", (), {"z_loss": 0.1, "reduction": "none", "ignore_index": 1}),
]


class Model(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
        self.register_buffer("target", torch.arange(24).view(3, 8) % 6)

    def forward(self, x):
        return self.inner(x, self.target) if hasattr(self.inner, "reduction") else self.inner(x)


def saved_script(module):
    torch.jit.save(module, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


TOOLS = {
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
    "script": lambda model, x: saved_script(torch.jit.script(model)),
    "trace": lambda model, x: saved_script(torch.jit.trace(model, x)),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
}


def values(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), requires_grad=True)


def assert_same(model, reference, x):
    results = [each(x) for each in (model, reference)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(each.sin().sum(), x) for each in results])


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(("name", "given", "named"), MODULES + EXTRAS)
def test_a_traced_model_computes_the_same(tool, name, given, named):
    model = Model(getattr(ours, name)(*given, **named))
    for parameter in model.parameters():
        parameter.data = values(*parameter.shape, seed=1).detach()
    assert_same(TOOLS[tool](model, values(3, 6, 8)), model, values(3, 6, 8, seed=2))


@pytest.mark.parametrize(("name", "given", "named"), MODULES)
def test_fx_records_what_it_does_for_the_stock_module(name, given, named):
    def steps(module):
        return [(node.op, node.target) for node in torch.fx.symbolic_trace(module).graph.nodes]

    module, stock = (getattr(each, name)(*given, **named) for each in (ours, nn))
    assert steps(Model(module)) == steps(Model(stock))
    assert steps(module) == steps(stock)


def test_fx_runs_a_hook_once():
    model = Model(ours.LayerNorm(8))
    model.inner.register_forward_hook(lambda module, inputs, result: result * 2)
    assert_same(torch.fx.symbolic_trace(model), model, values(3, 8))


def test_torch_compile_keeps_the_kernel_and_export_needs_none():
    graphs, model, x = [], Model(ours.LayerNorm(8)), values(3, 8)
    torch.compile(model, backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)(x)
    assert "credit_numba" in graphs[0].code
    assert "credit_numba.rowwise" not in torch.export.export(model, (x,)).graph_module.code


@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm"])
def test_jagged_tensors(name):
    def on_jagged(module):
        return lambda x: module(torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 2, 5]))).values()

    assert_same(on_jagged(getattr(ours, name)(8)), getattr(nn, name)(8), values(5, 8))


def test_a_transformer_encoder_that_makes_nested_tensors():
    stock = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2, nn.LayerNorm(8)
    ).eval()
    model, seen = copy.deepcopy(stock), []
    for layer in model.layers:
        layer.norm1, layer.norm2 = ours.LayerNorm(8), ours.LayerNorm(8)
        layer.norm1.register_forward_hook(lambda module, inputs, result: seen.append(result.is_nested))
    model.norm, padding = ours.LayerNorm(8), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        torch.testing.assert_close(
            *[each(values(2, 5, 8), src_key_padding_mask=padding) for each in (model, stock)]
        )
    assert seen == [True, True]


@pytest.mark.parametrize(("name", "given", "named"), MODULES[:3])
def test_skipping_initialisation_and_an_empty_batch(name, given, named):
    module = nn.utils.skip_init(getattr(ours, name), *given, **named)
    module.reset_parameters()
    assert module(values(0, 6, 8)).shape == (0, 6, 8)
    assert_same(
        nn.Sequential(module, nn.ReLU(inplace=True)),
        lambda x: getattr(nn, name)(*given, **named)(x).relu(),
        values(3, 6, 8),
    )
