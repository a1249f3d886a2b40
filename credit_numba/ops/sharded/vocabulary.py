"""Losses over a sharded vocabulary. Ranks exchange a few numbers per row, in the forward pass only."""

import math

import torch

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.ops.sharded import partials
from credit_numba.rowwise.runtime.op_impl import Arguments, OpBase, impl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import eager
from credit_numba.torch.split import Split


class _Softmax:
    """Gathers every rank's partial sums, as `[ranks, ...]`, and rescales them to the row's maximum."""

    def __init__(self, split: Split, op: OpBase, arguments: Arguments, schedule: Schedule | None) -> None:
        if is_empty := arguments["logits"].shape[-1] == 0:
            # A dummy column keeps this rank's autograd graph, and so its collectives, like the others'.
            wide = [name for name in ("logits", "weight") if arguments.get(name) is not None]
            arguments = arguments | {name: torch.nn.functional.pad(arguments[name], (0, 1)) for name in wide}
        top, *sums = eager.apply(impl(op), arguments, schedule)
        if is_empty:
            top = torch.full_like(top, -math.inf)
            sums = [torch.where(top == 0, each, 0) for each in sums]
        local = torch.stack([top.detach(), *[each.to(top.dtype) for each in sums]])
        tops, self.totals, picked, *self.rest = split.gathered(local).unbind(1)
        tops = tops.detach()
        top = tops.amax(0)
        self.gaps = torch.where(tops == -math.inf, 0, tops - top)
        self.scales = (tops - top).exp()
        self.total = (self.totals * self.scales).sum(0)
        self.log_total = self.total.log()
        self.logsumexp = top + self.log_total
        # The maximum goes first, so that large logits keep their accuracy.
        self.logprob = (picked.sum(0) - top) - self.log_total


def classes_last(split: Split, local: Arguments) -> Arguments:
    """This rank's arguments as a call with no `axis` takes them."""
    moved = dict(local)
    for name, move in split.layout.argument_moves.items():
        if len(move.groups[-1]) > 1 and split.cut_rows:
            raise ArgumentError(
                f"axis is {local['axis']}, and the logits are sharded along one of those; flatten them, "
                "or redistribute to Replicate()"
            )
        shard = move._replace(shape=local[name].shape)
        moved[name] = shard._replace(full=shard.padded).apply(local[name], torch.broadcast_to, torch.permute)
    return moved


def labels(local: Arguments, name: str) -> torch.Tensor:
    """One int64 for each row, from `[...]`, `[..., 1]` or a number."""
    given, logits = local[name], local["logits"]
    if not isinstance(given, torch.Tensor):
        return torch.full(logits.shape[:-1], given, dtype=torch.int64, device=logits.device)
    return (given.squeeze(-1) if given.ndim == logits.ndim else given).long().expand(logits.shape[:-1])


def cross_entropy(split: Split, schedule: Schedule | None) -> tuple[torch.Tensor, torch.Tensor]:
    """The loss of each of this rank's rows, and its weight in the mean."""
    for name in ("label_smoothing", "z_loss"):
        if name in split.layout.arguments:
            raise ArgumentTypeError(f"{name} is an array; with a sharded vocabulary, pass a number")
    local, width = classes_last(split, split.local_arguments()), split.width
    target, smoothing = labels(local, "target"), local["label_smoothing"]
    is_kept = target != local["ignore_index"]
    arguments = {
        "logits": local["logits"],
        "target": target - split.first_column(width),
        "is_kept": is_kept,
        "weight": local["weight"],
        "softcap": local["softcap"],
        "is_smoothed": bool(smoothing),
    }
    softmax = _Softmax(split, partials.cross_entropy, arguments, schedule)
    weight = softmax.rest[0].sum(0)
    loss = -weight * softmax.logprob
    if smoothing:
        _, shifted, weights = softmax.rest
        uniform = (weights * (softmax.log_total - softmax.gaps) - shifted).sum(0) / width
        loss = (1 - smoothing) * loss + smoothing * uniform
    if local["z_loss"]:
        loss = loss + local["z_loss"] * softmax.logsumexp.square()
    loss = loss * torch.where(is_kept & ((target < 0) | (target >= width)), math.nan, 1)
    return torch.where(is_kept, loss, 0), torch.where(is_kept, weight, 0)


def logprob_entropy(split: Split, schedule: Schedule | None) -> list[torch.Tensor]:
    local, width = classes_last(split, split.local_arguments()), split.width
    index = labels(local, "index")
    is_kept = index != local["ignore_index"]
    index = torch.where(index < 0, index + width, index)
    arguments = {
        "logits": local["logits"],
        "index": index - split.first_column(width),
        "is_kept": is_kept,
        "temperature": local["temperature"],
    }
    softmax = _Softmax(split, partials.logprob_entropy, arguments, schedule)
    moment = (softmax.scales * (softmax.rest[0] + softmax.totals * softmax.gaps)).sum(0)
    logprob = softmax.logprob * torch.where(is_kept & ((index < 0) | (index >= width)), math.nan, 1)
    return [torch.where(is_kept, each, 0) for each in (logprob, softmax.log_total - moment / softmax.total)]
