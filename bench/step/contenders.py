"""The models, and each contender's way from tokens to a loss."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.loss.loss_utils import ForCausalLMLoss

from credit_numba.transformers import patch

_SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
)
_SHAPES = {
    "Llama-3.2-1B": ("llama", (128_256, 2048, 8192, 16, 32, 8, 64)),
    "Qwen3-0.6B": ("qwen3", (151_936, 1024, 3072, 28, 16, 8, 128)),
}
_LARGE_CHUNK = 4096

Loss = Callable[[torch.Tensor], torch.Tensor]


def build(name: str, device: str, **changes: int) -> Any:
    family, sizes = _SHAPES[name]
    options = dict(zip(_SIZES, sizes, strict=True)) | changes
    config = transformers.AutoConfig.for_model(family, tie_word_embeddings=True, use_cache=False, **options)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="sdpa"
        )
    return model.train()


def loss_of(contender: str, model: Any) -> Loss:
    """Changes the model. Liger changes its class too, so each contender has a process of its own."""
    if contender == "compile":
        return _compiled(model)
    if contender == "ours":
        patch(model)
    if contender.startswith("liger"):
        from liger_kernel import transformers as liger

        getattr(liger, f"apply_liger_kernel_to_{model.config.model_type}")(model=model)
    if contender == "liger:large_chunks":
        return functools.partial(_in_large_chunks, model)
    return lambda tokens: model(input_ids=tokens, labels=tokens).loss


def _in_large_chunks(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """Liger's chunk of logits is `chunk_mem_const` times as large as the hidden states."""
    chunks, config = math.ceil(tokens.numel() / _LARGE_CHUNK), model.config
    factor = math.ceil(config.vocab_size / config.hidden_size / chunks)
    return model(input_ids=tokens, labels=tokens, chunk_mem_const=factor).loss


def _head_and_loss(hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return ForCausalLMLoss(torch.nn.functional.linear(hidden, weight), labels, len(weight))


def _compiled(model: Any) -> Loss:
    from torch._inductor import config

    config.compile_threads = 1  # the other cores have workers of their own
    for region in (*model.model.layers, model.model.norm):
        region.compile(dynamic=False)
    head = torch.compile(_head_and_loss, dynamic=False)
    return lambda tokens: head(model.model(input_ids=tokens).last_hidden_state, model.lm_head.weight, tokens)
