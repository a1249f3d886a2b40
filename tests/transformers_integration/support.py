"""Small models of each family, and comparisons of a patched one with its stock twin."""

import copy

import torch
import transformers

from credit_numba.transformers import patch

VOCABULARY, WIDTH = 50, 16
FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "gemma3", "gpt2"]
_COMMON = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
}


def config_of(family, **options):
    if family == "gpt2":
        options = {"n_embd": WIDTH, "n_layer": 2, "n_head": 2, "n_positions": 64} | options
        options |= dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    elif family == "gemma3":
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        return transformers.Gemma3Config(
            text_config=_COMMON | _SIZES | options,
            vision_config=vision | {"image_size": 8, "patch_size": 4},
            mm_tokens_per_image=4,
            image_token_index=VOCABULARY - 1,
        )
    else:
        options = _SIZES | ({"final_logit_softcapping": 1.5} if "gemma" in family else {}) | options
    return transformers.AutoConfig.for_model(family, **_COMMON | options)


def build(family="llama", auto=transformers.AutoModelForCausalLM, **options):
    """Norms that are all 1 would hide a weight that is left out."""
    model = auto.from_config(config_of(family, **options))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def twins(stock):
    ours = copy.deepcopy(stock)
    patch(ours)
    return stock, ours


def batch(rows=2, length=12, device="cpu"):
    """By default it has more tokens than the width, so that the head is fused."""
    tokens = torch.randint(3, VOCABULARY - 1, (rows, length), device=device)
    return {
        "input_ids": tokens,
        "labels": tokens.masked_fill(torch.rand(tokens.shape, device=device) < 0.2, -100),
    }


def gradients(model):
    return {name: each.grad for name, each in model.named_parameters()}


def assert_near(ours, stock, tolerance=1e-4):
    """As a share of the whole tensor's norm, or of all the tensors' together."""
    if isinstance(stock, dict):
        assert {name for name in ours if ours[name] is None} == {
            name for name in stock if stock[name] is None
        }
        names = [name for name in stock if stock[name] is not None]
        whole = torch.cat([stock[name].flatten().float() for name in names]).norm()
        for name in names:
            assert ours[name].dtype == stock[name].dtype
            error = (ours[name] - stock[name]).float().norm()
            assert error <= tolerance * (stock[name].float().norm() + 0.01 * whole), name
    else:
        assert (ours.shape, ours.dtype) == (stock.shape, stock.dtype)
        assert (ours - stock).float().norm() <= tolerance * stock.float().norm()


def assert_same_step(stock, ours, inputs, loss=lambda output: output.loss, tolerance=1e-4):
    """Returns both outputs."""
    outputs = []
    for model in (stock, ours):
        model.zero_grad()
        outputs.append(model(**inputs))
        loss(outputs[-1]).backward()
    assert_near(loss(outputs[1]), loss(outputs[0]), tolerance)
    assert_near(gradients(ours), gradients(stock), tolerance)
    return outputs
