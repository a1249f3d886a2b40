"""Which of transformers' classes are known, and the subclasses that patched modules are given.

A subclass, unlike a `forward` on the instance, survives copying, pickling and `DataParallel`, and makes no
reference cycle.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from credit_numba.errors import ArgumentError
from credit_numba.torch import LayerNorm
from credit_numba.transformers import layers
from credit_numba.transformers.attention import with_fused_rotary
from credit_numba.transformers.loss import with_fused_head

FAMILIES = {
    "llama": "Llama",
    "mistral": "Mistral",
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
    "gemma2": "Gemma2",
    "gemma3": "Gemma3",
    "gpt2": "GPT2",
}
_PICKLE_VERSION = 1


class Swap(NamedTuple):
    name: str  # as `patch` reports it
    forward: Callable[[Callable[..., Any]], Callable[..., Any]]  # from the stock one


LAYER_NORM = Swap("layer_norm", lambda _: LayerNorm.forward)
GATED_MLP = Swap("gated_activation", lambda _: layers.gated_mlp)
ROTARY = Swap("rotary", with_fused_rotary)
LOSS = Swap("loss", functools.partial(with_fused_head, softcap=None))


def modeling_module(family: str) -> str:
    return f"transformers.models.{family}.modeling_{family}"


def _swaps() -> dict[tuple[str, str], Swap]:
    """By module and name, so that only the families in use are imported."""
    swaps = {
        (torch.nn.LayerNorm.__module__, "LayerNorm"): LAYER_NORM,
        ("transformers.activations", "NewGELUActivation"): Swap("gelu", lambda _: layers.gpt2_gelu),
        (modeling_module("gpt2"), "GPT2LMHeadModel"): LOSS,
        (modeling_module("gemma3"), "Gemma3ForConditionalGeneration"): LOSS,
    }
    llama = Swap("rms_norm", lambda _: layers.llama_norm), LOSS
    gemma = (
        Swap("rms_norm", lambda _: layers.gemma_norm),
        Swap("loss", functools.partial(with_fused_head, softcap="final_logit_softcapping")),
    )
    for family in FAMILIES.keys() - {"gpt2"}:
        norm, loss = gemma if family.startswith("gemma") else llama
        parts = {"RMSNorm": norm, "MLP": GATED_MLP, "Attention": ROTARY, "ForCausalLM": loss}
        swaps |= {(modeling_module(family), FAMILIES[family] + part): swap for part, swap in parts.items()}
    return swaps


_SWAPS = _swaps()


class Patched:
    """Marks the subclasses."""

    _stock_class: type

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return new_module, (self._stock_class, _PICKLE_VERSION), self.__getstate__()


def new_module(stock: type, version: int) -> Any:
    """Pickles name this function."""
    if version != _PICKLE_VERSION:
        raise ArgumentError(
            f"this patched model has format version {version}; upgrade credit_numba to load it"
        )
    return object.__new__(patched_class(stock))


def swap_for(cls: type) -> tuple[type, Swap] | None:
    """The nearest known class that it derives from, and what replaces that one's `forward`."""
    for base in cls.__mro__:
        if swap := _SWAPS.get((base.__module__, base.__name__)):
            return base, swap
    return None


@functools.cache
def patched_class(stock: Any) -> type:
    """It keeps the name and module, by which transformers finds a model's source and saves its config."""
    found = swap_for(stock)
    assert found is not None
    attributes = {name: getattr(stock, name) for name in ("__module__", "__qualname__", "__doc__")}
    attributes |= {"forward": found[1].forward(stock.forward), "_stock_class": stock}
    return type(stock)(stock.__name__, (stock, Patched), attributes)
