"""Results against a stable sort and float64 sums. Only ours must break ties as that sort does."""

import math

import torch

from bench.harness.timing import Tensors
from bench.sampling.jobs import Work

_ROWS_AT_ONCE = 256
_BOUND_SLACK = 1e-4  # for sums of a row's probabilities in float32
_FALSE_ALARMS = 1e-9


def is_right(work: Work, x: torch.Tensor, outputs: Tensors, is_ours: bool) -> bool:
    quantiles = []
    for rows, *results in zip(*(each.split(_ROWS_AT_ONCE) for each in (x, *outputs)), strict=True):
        values, order = rows.sort(descending=True, stable=True)
        if work.op == "sample":
            quantiles.append(_quantiles(work, rows, values, order, results[0].long()[:, None], is_ours))
            continue
        check = _is_top if work.op == "topk" else _is_filtered
        if not check(rows, values[:, : work.top_k], order[:, : work.top_k], results, is_ours):
            return False
    if not quantiles:
        return True
    # Hoeffding's bound. A greedy or a uniform draw breaks it in a large batch, and a NaN in any.
    margin = math.sqrt(math.log(2 / _FALSE_ALARMS) / (2 * len(x)))
    return abs(torch.cat(quantiles).mean().item() - 0.5) <= margin


def _is_top(
    x: torch.Tensor, values: torch.Tensor, order: torch.Tensor, results: list[torch.Tensor], is_ours: bool
) -> bool:
    indices = results[-1].long()
    if is_ours:
        return torch.equal(results[0], values) and torch.equal(indices, order)
    if not _are_columns(indices, x) or not indices.sort().values.diff().all():
        return False
    return torch.equal(x.gather(1, indices).sort(descending=True).values, values)


def _is_filtered(
    x: torch.Tensor, values: torch.Tensor, order: torch.Tensor, results: list[torch.Tensor], is_ours: bool
) -> bool:
    is_equal = results[0] == torch.full_like(x, -torch.inf).scatter_(1, order, values)
    return bool((is_equal if is_ours else is_equal | (x == values[:, -1:])).all())


def _quantiles(
    work: Work,
    x: torch.Tensor,
    values: torch.Tensor,
    order: torch.Tensor,
    tokens: torch.Tensor,
    is_ours: bool,
) -> torch.Tensor:
    """The kept mass above each token, plus half of the mass that ties with it. NaN if it is not kept."""
    if not _are_columns(tokens, x):
        return torch.full((len(x),), torch.nan, device=x.device)
    values, order = values[:, : work.top_k or None], order[:, : work.top_k or None]
    p = values.double().softmax(1)
    is_kept = (p.cumsum(1) - p < work.top_p + _BOUND_SLACK) & (p > (1 - _BOUND_SLACK) * work.min_p * p[:, :1])
    p, drawn = p * is_kept, x.gather(1, tokens)
    is_it = order == tokens if is_ours else values == drawn
    quantiles = ((p * (values > drawn)).sum(1) + (p * (values == drawn)).sum(1) / 2) / p.sum(1)
    return quantiles.where((is_kept & is_it).any(1), torch.nan)


def _are_columns(indices: torch.Tensor, x: torch.Tensor) -> bool:
    return bool(((indices >= 0) & (indices < x.shape[1])).all())
