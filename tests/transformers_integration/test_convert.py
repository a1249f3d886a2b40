"""`credit_numba.torch.convert`, and whatever users do with a model next."""

import copy
import functools
import io

import pytest
import torch
import transformers
from torch import nn
from transformers.models.gpt2.modeling_gpt2 import GPT2MLP
from transformers.models.llama.modeling_llama import LlamaMLP
from transformers.models.resnet.modeling_resnet import ResNetBasicLayer

import credit_numba as credit
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.ops.pipelined import entry
from credit_numba.torch import convert, fused
from credit_numba.transformers import patch
from tests.support import fake_driver

LLAMA = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_key_value_heads": 2}
BLOCKS = {
    "resnet": (lambda: ResNetBasicLayer(8, 8), (2, 8, 3, 5)),
    "widening resnet": (lambda: ResNetBasicLayer(8, 16), (1, 8, 2, 2)),
    "gpt2": (lambda: GPT2MLP(24, transformers.GPT2Config(n_embd=16)), (2, 3, 16)),
    "llama": (lambda: LlamaMLP(transformers.LlamaConfig(**LLAMA)), (2, 3, 16)),
}
EACH = pytest.mark.parametrize("name", BLOCKS)
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def calls(monkeypatch):
    """The pipelined ops that ran."""
    seen, real = [], entry._call
    monkeypatch.setattr(entry, "_call", lambda kind, *rest: seen.append(kind.name) or real(kind, *rest))
    return seen


def randomised(model):
    for name, each in model.state_dict().items():
        if each.is_floating_point():
            fan = each[0].numel() if each.ndim > 1 else 4
            each.copy_(torch.rand_like(each) + 0.5 if "var" in name else torch.randn_like(each) / fan**0.5)
    return model.eval()


def pair(name, dtype=torch.float16, device="cpu"):
    """A stock block, its converted copy, and an input."""
    make, shape = BLOCKS[name]
    stock = randomised(make()).to(device, dtype)
    block = copy.deepcopy(stock)
    assert convert(block) == {"": "conv_pair" if "resnet" in name else "mlp"}
    return stock, block, torch.randn(shape).to(device, dtype)


def assert_agrees(y, stock, x, dtype=None):
    """With the stock block in float64."""
    rounding = 4 * torch.finfo(dtype or x.dtype).eps
    assert y.dtype == (dtype or x.dtype)
    expected = copy.deepcopy(stock).double()(x.double())
    torch.testing.assert_close(y.double(), expected, rtol=rounding, atol=rounding)


def first_layer(block):
    return next(each for each in block.modules() if getattr(each, "weight", torch.empty(0)).ndim > 1)


@EACH
@DEVICES
def test_other_sizes_views_and_dtypes(calls, name, device):
    stock, block, x = pair(name, torch.float32, device)
    # float32 goes to the stock layers, and cuDNN rounds their inputs to TF32 by default.
    with torch.backends.cudnn.flags(enabled=False):
        assert_agrees(block(x), stock, x)
    assert not calls
    with torch.autocast(device, torch.bfloat16):
        y = block(x)
    assert_agrees(y, stock, x, torch.bfloat16)
    stock, block, x = stock.half(), block.half(), x.half()
    offset = torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape)
    for each in (x, x[:1, :, 1:] if x.ndim == 4 else x[0, 0], x[:1].expand(3, *x.shape[1:]), offset):
        assert_agrees(block(each), stock, each)
    assert len(calls) == 5
    assert block(x[:0]).shape == stock(x[:0]).shape


def test_the_kernels_fold_norms_of_either_dtype():
    stock, block, x = pair("resnet", torch.bfloat16)
    for each in (stock, block):
        each.layer[0].normalization.float().eps = 0.5
    with credit.simulate():
        assert_agrees(block(x), stock, x)


@EACH
def test_every_change_of_a_weight_or_a_statistic_is_seen(calls, name):
    stock, block, x = pair(name)
    block(x)
    for ours, theirs in zip(block.state_dict().values(), stock.state_dict().values(), strict=True):
        if ours.is_floating_point():
            ours.data.mul_(0.75), theirs.mul_(0.75)  # which no version counter sees
    assert_agrees(block(x), stock, x)
    block.load_state_dict(randomised(stock).state_dict())
    assert_agrees(block(x), stock, x)
    assert len(calls) == 3
    block.load_state_dict(copy.deepcopy(randomised(stock).state_dict()), assign=True)
    assert_agrees(block(x), stock, x)
    calls.clear()
    convert(block)
    assert_agrees(block(x), stock, x)
    assert calls


@EACH
@pytest.mark.parametrize("is_training", [False, True])
def test_gradients_and_training_are_stock(calls, name, is_training):
    *models, x = pair(name)
    for model in models:
        torch.manual_seed(0)
        with torch.enable_grad():
            model.train(is_training)(x).float().square().mean().backward()
    for ours, theirs in zip(*[model.parameters() for model in models], strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-2, atol=1e-3)
    torch.testing.assert_close(*[model.state_dict() for model in models], rtol=1e-2, atol=1e-3)
    assert not calls


def test_a_norm_or_a_dropout_that_trains_alone(calls):
    _, block, x = pair("resnet")
    norm = block.layer[1].normalization.train()
    block(x)
    assert norm.num_batches_tracked == 1
    _, block, x = pair("gpt2")
    block.dropout.train().p = 1
    assert not block(x).any() and not calls


@EACH
def test_every_hook_runs(calls, name):
    _, block, x = pair(name)
    for module in block.modules():
        seen = []
        with module.register_forward_hook(lambda *given, seen=seen: seen.append(1)):
            block(x)
        assert seen, module
    calls.clear()
    with nn.modules.module.register_module_forward_hook(lambda *given: None):
        block(x)
    assert not calls
    block(x)
    assert calls


@EACH
def test_copies_and_pickles_are_converted_and_their_own(calls, name):
    stock, block, x = pair(name)
    torch.save(block, file := io.BytesIO())
    file.seek(0)
    copies = copy.deepcopy(block), torch.load(file, weights_only=False)
    first_layer(block).weight.zero_()
    for each in copies:
        assert_agrees(each(x), stock, x)
    assert len(calls) == 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracers_and_transforms_get_the_stock_operations(calls):
    stock, block, x = pair("resnet")
    exported = torch.export.export(block, (-x,)).module()
    for each in (
        torch.fx.symbolic_trace(block),
        torch.jit.trace(block, -x, check_trace=False),
        torch.jit.script(block),
        exported,
    ):
        assert_agrees(each(x), stock, x)
    assert_agrees(torch.func.vmap(block)(x[None])[0], stock, x)
    assert not calls


@pytest.mark.parametrize("name", ["resnet", "gpt2", "llama"])
def test_one_compiled_graph(name):
    stock, block, x = pair(name, device="cuda" if torch.cuda.is_available() else "cpu")
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_agrees(compiled(x), stock, x)
    block.load_state_dict(randomised(stock).state_dict())
    assert_agrees(compiled(x), stock, x)
    assert len(graphs) == 1 and "credit_numba" in graphs[0].code


def test_a_compiled_tangent_is_not_lost():
    *models, x = pair("llama")
    torch.compiler.reset()
    tangent = torch.compile(lambda: torch.func.jvp(models[1], (x,), (x,))[1], backend="aot_eager")()
    torch.testing.assert_close(tangent, torch.func.jvp(models[0], (x,), (x,))[1])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["resnet", "gpt2", "llama"])
def test_a_cuda_graph_follows_its_input_and_the_weights(name):
    stock, block, x = pair(name, torch.bfloat16, "cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = block(x)
    x.neg_()
    block.load_state_dict(randomised(stock).state_dict())
    graph.replay()
    assert_agrees(y, stock, x)


def language_model(family="Llama"):
    options = LLAMA | {"num_hidden_layers": 1, "vocab_size": 32, "head_dim": 8}
    config = getattr(transformers, f"{family}Config")(
        **options, pad_token_id=0, bos_token_id=1, eos_token_id=2
    )
    return randomised(transformers.AutoModelForCausalLM.from_config(config)).half()


def assert_same_logits(model, stock):
    tokens = torch.arange(5)[None]
    torch.testing.assert_close(model(tokens).logits, stock(tokens).logits, rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("family", ["Mistral", "Qwen2", "Qwen3", "Gemma2", "Gemma3Text"])
def test_the_families_with_llamas_mlp(calls, family):
    model = copy.deepcopy(stock := language_model(family))
    assert convert(model) == {"model.layers.0.mlp": "mlp"}
    assert_same_logits(model, stock)
    assert calls == ["mlp"]


@pytest.mark.parametrize("steps", [(convert, patch), (patch, convert)])
def test_with_patch_in_either_order(calls, steps):
    model = copy.deepcopy(stock := language_model())
    assert all(["model.layers.0.mlp" in step(model) for step in steps])
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    assert_same_logits(torch.load(file, weights_only=False), stock)
    assert calls == ["mlp"]


def test_a_patched_activation_is_fused(calls):
    config = transformers.GPT2Config(
        n_embd=16, n_layer=1, n_head=2, vocab_size=32, bos_token_id=0, eos_token_id=0
    )
    model = copy.deepcopy(stock := transformers.GPT2LMHeadModel(config).eval().half())
    assert "transformer.h.0.mlp.act" in patch(model) and convert(model)
    assert_same_logits(model, stock)
    assert calls == ["mlp"]


def test_an_adapter_is_not_lost(calls):
    peft = pytest.importorskip("peft")
    convert(model := copy.deepcopy(stock := language_model()))
    config = peft.LoraConfig(target_modules=["up_proj"], init_lora_weights=False)
    model, stock = (
        (torch.manual_seed(0), peft.get_peft_model(each, config).eval())[1] for each in (model, stock)
    )
    assert_same_logits(model, stock)
    assert not calls and convert(stock) == {}
    assert_same_logits(model.merge_and_unload(), stock)
    assert calls


def test_a_saved_checkpoint_is_the_stock_one(tmp_path):
    config = transformers.GPT2Config(
        n_embd=16, n_layer=1, n_head=2, vocab_size=32, bos_token_id=0, eos_token_id=0
    )
    convert(model := copy.deepcopy(stock := transformers.GPT2LMHeadModel(config).eval()))
    model.save_pretrained(tmp_path)
    loaded = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), stock.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", BLOCKS)
def test_weights_stay_in_shared_memory(name):
    convert(block := randomised(BLOCKS[name][0]()).half().share_memory())
    assert all(weight.is_shared() for weight in block.parameters())


def test_the_rest_is_left_alone():
    class Doubled(ResNetBasicLayer):
        def forward(self, x):
            return 2 * super().forward(x)

    class Quantised(nn.Parameter):
        pass

    dilated, quantised, wrapped = (BLOCKS[name][0]() for name in ("resnet", "llama", "gpt2"))
    dilated.layer[0].convolution.dilation = (2, 2)
    quantised.up_proj.weight = Quantised(quantised.up_proj.weight.data)
    wrapped.forward = lambda x: x
    others = ResNetBasicLayer(8, 8, 2), ResNetBasicLayer(12, 12), ResNetBasicLayer(8, 8, activation="silu")
    biased = LlamaMLP(transformers.LlamaConfig(**LLAMA, mlp_bias=True))
    model = nn.ModuleList([Doubled(8, 8), dilated, quantised, wrapped, biased, *others]).eval()
    assert convert(model) == {}
    assert all([each.is_contiguous() for each in model.parameters()])


def test_a_forward_that_is_replaced_afterwards_runs(monkeypatch):
    _, block, x = pair("llama")
    monkeypatch.setattr(LlamaMLP, "forward", lambda self, x: x)
    assert block(x=x) is x


@EACH
@pytest.mark.parametrize("wraps", [False, True])
def test_a_forward_that_is_replaced_in_any_layers_class_runs(monkeypatch, name, wraps):
    _, block, x = pair(name)
    for kind in {type(each) for each in block.modules()} - {type(block)}:
        seen = []

        def forward(self, x, stock=kind.forward, seen=seen):
            return seen.append(1) or stock(self, x)

        with monkeypatch.context() as patched:
            patched.setattr(kind, "forward", functools.wraps(kind.forward)(forward) if wraps else forward)
            block(x)
        assert seen, kind


def test_a_function_mode_sees_the_layers_and_a_default_device_is_no_obstacle(calls):
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return 2 * result if function is nn.functional.linear else result

    stock, block, x = pair("llama")
    torch.compiler.reset()
    with Doubling():
        assert torch.equal(block(x), stock(x))
        compiled = [torch.compile(each, backend="eager", fullgraph=True) for each in (block, stock)]
        assert torch.equal(*[each(x) for each in compiled])
    with torch.device("cpu"):
        block(x)
    assert calls == ["mlp"]


@EACH
def test_a_result_can_join_a_graph_in_place(name):
    _, block, x = pair(name)
    y, shift = block(x), torch.zeros((), requires_grad=True)
    with torch.enable_grad():
        y.add_(shift).sum().backward()
    assert shift.grad == y.numel()


@EACH
def test_an_input_of_the_wrong_width_gets_the_stock_error(name):
    _, block, x = pair(name)
    with pytest.raises(RuntimeError, match=r"channels|cannot be multiplied"):
        block(torch.cat([x, x], 1 if "resnet" in name else -1))


@pytest.mark.parametrize("name", ["resnet", "gpt2"])
def test_a_gradient_that_was_there_before_reaches_a_fused_optimiser(name):
    stock, _, x = pair(name, torch.float32)
    models = stock, copy.deepcopy(stock)
    for model in models:
        with torch.enable_grad():
            model(x).square().mean().backward()
    convert(models[1])
    for model in models:
        torch.optim.SGD(model.parameters(), lr=1, fused=True).step()
    torch.testing.assert_close(*[model.state_dict() for model in models])


@pytest.mark.parametrize("name", ["resnet", "gpt2"])
def test_a_fused_optimiser_goes_on_from_its_earlier_state(name):
    stock, _, x = pair(name, torch.float32)
    models = stock, copy.deepcopy(stock)
    optimisers = [torch.optim.SGD(each.parameters(), lr=0.1, momentum=0.9, fused=True) for each in models]
    for _ in range(2):
        for model, optimiser in zip(models, optimisers, strict=True):
            with torch.enable_grad():
                model(x).square().mean().backward()
            optimiser.step()
        convert(models[1])
    torch.testing.assert_close(*[model.state_dict() for model in models])


def test_a_model_on_the_cpu_is_stock_beside_a_gpu_that_is_too_old(monkeypatch):
    stock, block, x = pair("llama")
    monkeypatch.setattr(fused, "_routes", {})
    monkeypatch.setitem(fake_driver._ATTRIBUTES, "COMPUTE_CAPABILITY_MAJOR", 7)
    with fake_driver.installed():
        assert torch.equal(block(x), stock(x))


def test_refusals():
    model = nn.Sequential(ResNetBasicLayer(8, 8).eval(), ResNetBasicLayer(8, 8))
    with pytest.raises(ArgumentError, match=r"1 is in training mode.*model\.eval\(\)"):
        convert(model)
    assert type(model[0]) is ResNetBasicLayer
    with pytest.raises(ArgumentError, match="sync is 'fast'"):
        convert(model.eval(), "fast")
    with pytest.raises(ArgumentTypeError, match="model is a dict"):
        convert({})


@pytest.mark.parametrize("library", ["torchvision.models", "timm.models"])
def test_the_resnets_of_other_libraries(calls, library):
    stock = randomised(pytest.importorskip(library).resnet18()).half()
    model = copy.deepcopy(stock)
    assert len(convert(model)) == 5
    x = torch.randn(1, 3, 32, 32).half()
    assert_agrees(model(x), stock, x)
    assert len(calls) == 5
