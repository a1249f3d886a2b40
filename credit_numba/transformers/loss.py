"""The loss of a causal language model, fused with its head where that is safe."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch

from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.transformers.lazy_logits import lazy_logits
from credit_numba.transformers.plain import are_eager, count_hooks, is_bare_linear


def causal_lm_loss(logits: torch.Tensor, labels: Any, vocab_size: int, **options: Any) -> torch.Tensor:
    """A patched model's `loss_function`, which makes no float32 copy of the logits."""
    return _loss(functools.partial(ops.cross_entropy, logits), logits, labels, **options)


def _loss(
    cross_entropy: Callable[..., torch.Tensor],
    rows: torch.Tensor,
    labels: Any,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: torch.Tensor | None = None,
    **_: Any,
) -> torch.Tensor:
    name = "labels" if shift_labels is None else "shift_labels"
    if shift_labels is None:
        shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    if shift_labels.numel() != rows.shape[:-1].numel():
        raise ArgumentError(
            f"{name} has shape {tuple(shift_labels.shape)}; pass one label for each of the "
            f"{tuple(rows.shape[:-1])} positions that have logits"
        )
    target = shift_labels.reshape(rows.shape[:-1]).to(rows.device)
    if num_items_in_batch is None:
        return cross_entropy(target, ignore_index=ignore_index)
    if torch.is_tensor(num_items_in_batch):
        num_items_in_batch = num_items_in_batch.to(rows.device)
    return cross_entropy(target, ignore_index=ignore_index, reduction="sum") / num_items_in_batch


def with_fused_head(stock: Callable[..., Any], softcap: str | None) -> Callable[..., Any]:
    """`softcap` is the attribute of the config by which `stock` caps its logits."""
    positional = list(inspect.signature(inspect.unwrap(stock)).parameters)[1:-1]
    at = positional.index("labels")

    @functools.wraps(stock)
    def forward(self: Any, *given: Any, **named: Any) -> Any:
        if self.loss_function is not causal_lm_loss:
            return stock(self, *given, **named)
        if len(given) > at:
            return forward(self, *given[:at], **dict(zip(positional[at:], given[at:], strict=False)), **named)
        labels = named.get("labels")
        if labels is None and named.get("shift_labels") is not None:
            # The stock code computes a loss only if it has labels, and then reads only the shifted ones.
            labels = named["labels"] = named["shift_labels"]
        # Logits that are no larger than the weight cost less than their lazy form.
        if labels is None or not _can_fuse(self.lm_head) or labels.numel() <= self.lm_head.in_features:
            return stock(self, *given, **named)
        cap = getattr(self.config, softcap) if softcap else None
        return _fused_forward(stock, self, given, named, labels, cap)

    return forward


def _is_sharded(head: torch.nn.Module) -> bool:
    fsdp = sys.modules.get("torch.distributed.fsdp")
    return fsdp is not None and type(head).__bases__ == (fsdp.FSDPModule, torch.nn.Linear)


def _can_fuse(head: torch.nn.Module) -> bool:
    if not are_eager():
        return False
    if _is_sharded(head):  # the two hooks are FSDP's own
        return count_hooks(head) == 2 and "forward" not in vars(head) and are_eager(head.weight.to_local())
    return is_bare_linear(head)


def _fused_forward(
    stock: Callable[..., Any], model: Any, given: Any, named: Any, labels: torch.Tensor, softcap: float | None
) -> Any:
    """Runs the class's own code on a shallow copy of the model, whose head gives the loss and no logits."""
    head, found = model.lm_head, {}
    options = {name: value for name, value in named.items() if name != "labels"}

    def loss_and_logits(hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        fused = functools.partial(
            ops.linear_cross_entropy, hidden, head.weight, bias=head.bias, softcap=softcap
        )
        return _loss(fused, hidden, labels, **options), lazy_logits(hidden, head, softcap)

    def in_place_of_head(hidden: torch.Tensor) -> torch.Tensor:
        if _is_sharded(head):
            found["loss"], found["logits"] = _while_gathered(head, loss_and_logits, hidden)
        else:
            found["loss"], found["logits"] = loss_and_logits(hidden)
        return hidden.new_empty(0)

    copy = object.__new__(type(model))
    vars(copy).update(vars(model), lm_head=in_place_of_head, _loss_function=lambda *_, **__: found["loss"])
    output = stock(copy, *given, **named | {"return_dict": True})
    output["logits"] = found["logits"]
    return_dict = named.get("return_dict")
    return output if (model.config.return_dict if return_dict is None else return_dict) else output.to_tuple()


def _while_gathered(head: Any, loss_and_logits: Callable[..., Any], hidden: torch.Tensor) -> Any:
    """FSDP gathers a head of its own in hooks around its `forward`, and reduces the gradient from them."""

    def forward(hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        loss, logits = loss_and_logits(hidden)
        # FSDP's `output_dtype` rounds floats, and leaves complex numbers alone.
        return loss.to(loss.dtype.to_complex()), logits

    head.forward = forward
    try:
        loss, logits = head(hidden)
    finally:
        del head.forward
    return loss.real.clone(), logits
