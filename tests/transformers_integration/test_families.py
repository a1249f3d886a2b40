"""Each family gives stock's values, and `patch` changes exactly what it says."""

import copy
import gc
import io
import pickle
import sys
import weakref

import pytest
import torch
import transformers

import credit_numba as credit
from credit_numba.transformers import classes, kernels, patch
from tests.transformers_integration.support import (
    FAMILIES,
    WIDTH,
    assert_near,
    assert_same_step,
    batch,
    build,
    gradients,
    twins,
)


@pytest.mark.parametrize("family", FAMILIES)
def test_loss_gradients_logits_and_generation(family, fused):
    stock, ours = twins(build(family))
    inputs = batch()
    if family == "gemma3":
        inputs["input_ids"][0, 1:5] = stock.config.image_token_id
        is_image = inputs["input_ids"] == stock.config.image_token_id
        inputs |= {"pixel_values": torch.randn(1, 3, 8, 8), "token_type_ids": is_image.long()}
    expected, found = assert_same_step(stock, ours, inputs)
    assert len(fused) == 1
    assert type(found) is type(expected) and list(found) == list(expected)
    assert_near(found.logits, expected.logits)
    prompt = batch(length=4)["input_ids"]
    assert torch.equal(*[each.eval().generate(prompt, max_new_tokens=3) for each in (stock, ours)])


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3_text", "gpt2"])
def test_bfloat16_activations_have_the_familys_own_bits(family):
    stock, ours = twins(build(family).bfloat16())
    tokens = batch()["input_ids"]
    expected, found = (each(tokens, output_hidden_states=True).hidden_states for each in (stock, ours))
    assert len(found) == 3
    assert (found[-1] == expected[-1]).float().mean() > 0.98


def test_gemma_adds_one_to_its_weight():
    y = kernels.gemma_norm(torch.tensor([[3.0, 4.0]]), torch.zeros(2), 1e-6)
    torch.testing.assert_close(y, torch.tensor([[0.8485, 1.1314]]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2", "gpt2"])
def test_autocast(family):
    stock, ours = twins(build(family))
    inputs, outputs = batch(), []
    for model in (stock, ours):
        with torch.autocast("cpu", torch.bfloat16):
            outputs.append(model(**inputs))
        outputs[-1].loss.backward()
    assert_near(outputs[1].loss, outputs[0].loss, 2e-3)
    assert_near(outputs[1].logits, outputs[0].logits, 1e-2)
    assert_near(gradients(ours), gradients(stock), 5e-2)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "autocast"), [("llama", False), ("qwen3", True), ("gemma3_text", False), ("gpt2", True)]
)
def test_on_a_gpu(family, autocast):
    """No further from a float32 model than stock is, on cold and warm calls."""
    exact = build(family, head_dim=64).cuda()
    stock, ours = twins(copy.deepcopy(exact) if autocast else copy.deepcopy(exact).bfloat16())
    for _ in range(3):
        inputs, found = batch(4, 32, "cuda"), []
        for model in (exact, stock, ours):
            model.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, enabled=autocast and model is not exact):
                output = model(**inputs)
            output.loss.backward()
            whole = torch.cat([each.flatten() for each in gradients(model).values()])
            found.append((output.loss, whole.float(), output.logits.float()))
        assert_near(found[2][0], found[0][0], 1e-2)
        for wanted, theirs, mine in list(zip(*found, strict=True))[1:]:
            assert (mine - wanted).norm() < 2 * (theirs - wanted).norm()


def test_the_kernels_themselves(backend):
    """The models above take the NumPy route."""
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    device = "cuda" if backend == "gpu" else "cpu"
    x, up = torch.randn(2, 1, 3, 2, 32).bfloat16().to(device)
    cos, sin = torch.randn(2, 1, 3, 32).bfloat16().to(device)
    rotated = apply_rotary_pos_emb(leaf := x.clone().requires_grad_(), x, cos, sin, unsqueeze_dim=2)[0]
    rotated.backward(up)
    assert torch.equal(kernels.rotary(x, cos[:, :, None], sin[:, :, None], False), rotated)
    assert torch.equal(kernels.rotary(up, cos[:, :, None], sin[:, :, None], True), leaf.grad)
    assert (kernels.swiglu(x, up) == torch.nn.functional.silu(x) * up).float().mean() > 0.98


def test_it_reports_each_change_once_and_touches_no_other_model():
    model, other = build("qwen3", num_hidden_layers=1), build("qwen3")
    before = {type(each): type(each).forward for each in other.modules()}
    rotation = sys.modules[type(other).__module__].apply_rotary_pos_emb
    assert patch(model) == {
        "": "loss",
        "model.layers.0.self_attn": "rotary",
        "model.layers.0.self_attn.q_norm": "rms_norm",
        "model.layers.0.self_attn.k_norm": "rms_norm",
        "model.layers.0.mlp": "gated_activation",
        "model.layers.0.input_layernorm": "rms_norm",
        "model.layers.0.post_attention_layernorm": "rms_norm",
        "model.norm": "rms_norm",
    }
    assert patch(model) == {}
    assert {type(each): type(each).forward for each in other.modules()} == before
    assert sys.modules[type(other).__module__].apply_rotary_pos_emb is rotation


def test_only_the_text_of_a_multimodal_model_is_changed():
    assert all(name.startswith("model.language_model") for name in patch(build("gemma3")) if name)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_other_heads(family):
    stock, ours = twins(build(family, transformers.AutoModelForSequenceClassification))
    assert_same_step(stock, ours, batch() | {"labels": torch.tensor([0, 1])})
    stock = build(family, transformers.AutoModel)
    ours = copy.deepcopy(stock)
    assert "loss" not in patch(ours).values()
    assert_same_step(stock, ours, {"input_ids": batch()["input_ids"]}, lambda output: output[0].sin().sum())


def test_other_activations_biases_and_hooks_on_the_mlp():
    assert "gated_activation" not in patch(build(hidden_act="relu")).values()
    assert_same_step(*twins(build(mlp_bias=True, attention_bias=True)), batch())
    models = twins(build())
    for model in models:
        first, second = (layer.mlp for layer in model.model.layers)
        first.act_fn.register_forward_hook(lambda module, given, y: 2 * y)
        second.down_proj.register_forward_pre_hook(lambda module, given: 3 * given[0])
    assert_same_step(*models, batch())
    models = twins(build())
    for model in models:
        model.model.layers[0].mlp.register_forward_hook(lambda module, given, y: y.mul_(2))
    assert_same_step(*models, batch())


def test_second_derivatives_of_the_layers():
    models = twins(build("qwen3", transformers.AutoModel, attn_implementation="eager"))
    tokens = batch()["input_ids"]
    for model in models:
        first = torch.autograd.grad(model(tokens)[0].sin().sum(), model.parameters(), create_graph=True)
        sum(each.square().sum() for each in first).backward()
    assert_near(gradients(models[1]), gradients(models[0]), 1e-3)


def test_a_backward_pass_under_vmap():
    def mapped(model):
        loss, weight = model(**inputs).loss, model.get_input_embeddings().weight
        return torch.vmap(lambda upstream: torch.autograd.grad(loss, weight, upstream)[0])(torch.arange(3.0))

    inputs, (stock, ours) = batch(), twins(build(attn_implementation="eager", num_hidden_layers=1))
    assert_near(mapped(ours), mapped(stock))


def test_a_layer_saves_neither_the_gated_product_nor_the_unrotated_heads():
    _, ours = twins(build(num_hidden_layers=1))
    layer, made = ours.model.layers[0], []
    layer.self_attn.q_proj.register_forward_hook(
        lambda _, __, y: made.append(weakref.ref(y.untyped_storage()))
    )
    loss = ours(**batch()).loss
    assert made[0]() is None and loss.requires_grad
    y = layer.mlp(torch.randn(5, WIDTH))
    saved = y.grad_fn.saved_tensors
    assert [tuple(each.shape) for each in saved] == [(5, 24), (5, 24), (WIDTH, 24)]


def through_torch_save(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("copier", [copy.deepcopy, through_torch_save])
def test_a_copy_is_patched_and_has_its_own_weights(family, copier, fused):
    stock, ours = twins(build(family))
    again = copier(ours)
    assert patch(again) == {}
    assert_same_step(stock, again, batch())
    assert fused and all(each is None for each in gradients(ours).values())


def test_a_new_model_of_a_patched_class_is_patched_in_full():
    changed = patch(model := build())
    assert patch(type(model)(model.config)) == changed


def test_a_newer_pickle_is_refused(monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(classes, "_PICKLE_VERSION", 2)
        stored = pickle.dumps(twins(build())[1])
    with pytest.raises(credit.CreditError, match="format version 2"):
        pickle.loads(stored)


@pytest.mark.parametrize("family", ["llama", "gemma3", "gpt2"])
def test_saved_files_are_stocks(family, tmp_path):
    stock, ours = twins(build(family))
    assert list(ours.state_dict()) == list(stock.state_dict())
    stock.save_pretrained(tmp_path / "stock")
    ours.save_pretrained(tmp_path / "ours")
    for file in (tmp_path / "stock").iterdir():
        assert file.read_bytes() == (tmp_path / "ours" / file.name).read_bytes()


def test_a_patched_model_is_freed_without_the_cycle_collector():
    _, ours = twins(build())
    ours(**batch()).loss.backward()
    gc.collect()
    weight = weakref.ref(ours.lm_head.weight)
    del ours
    assert weight() is None


class Renamed(transformers.LlamaForCausalLM):
    pass


class OwnForward(transformers.LlamaForCausalLM):
    def forward(self, **inputs):
        return super().forward(**inputs).logits


def assert_refused(model, message):
    before = [type(each) for each in model.modules()]
    with pytest.raises(credit.CreditError, match=message):
        patch(model)
    assert [type(each) for each in model.modules()] == before and "_loss_function" not in vars(model)


def test_what_is_not_known_is_refused_and_unchanged(monkeypatch):
    config = build().config
    assert_same_step(*twins(Renamed(config)), batch())
    assert_refused(build("olmo"), "model is a OlmoForCausalLM, which patch does not know")
    assert_refused(torch.nn.Sequential(torch.nn.LayerNorm(4)), "model is a Sequential")
    assert_refused(OwnForward(config), "model has another forward than the stock LlamaForCausalLM's")
    model = build()
    model.model.norm.forward = torch.tanh
    assert_refused(model, r"model\.norm has another forward")
    gemma = build("gemma2")
    gemma.model.norm._norm = torch.tanh
    assert_refused(gemma, r"model\.norm has another forward")
    with monkeypatch.context() as other:
        other.setattr(type(model.model.layers[0].mlp), "forward", lambda self, x: x)
        assert_refused(build(), r"layers\.0\.mlp has another forward")
    monkeypatch.setattr(sys.modules[type(model).__module__], "apply_rotary_pos_emb", lambda *given: given[:2])
    assert_refused(build(), "apply_rotary_pos_emb has been replaced")


def test_a_rotation_that_is_replaced_later_is_used(monkeypatch):
    stock, ours = twins(build())
    monkeypatch.setattr(sys.modules[type(stock).__module__], "apply_rotary_pos_emb", lambda *given: given[:2])
    assert_same_step(stock, ours, batch())
