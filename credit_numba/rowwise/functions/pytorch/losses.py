"""The losses of `torch.nn.functional`. A `reduction` works within the row."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import is_float
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.functions.lines import check_choice
from credit_numba.rowwise.functions.pytorch.activations import log_softmax, pairwise_distance
from credit_numba.rowwise.functions.pytorch.indexing import gather
from credit_numba.rowwise.functions.pytorch.pointwise import special
from credit_numba.rowwise.functions.pytorch.table import Kind, spells

_OUTSIDE = "and average the rows' results outside the row function"


def _reduced(losses: Any, reduction: Any, count: Any = None) -> Any:
    check_choice("reduction", reduction, ("none", "sum", "mean"))
    if reduction == "mean":
        return np.mean(losses) if count is None else np.sum(losses) / count
    return losses if reduction == "none" else np.sum(losses)


def _loss(name: str, kind: Kind = Kind.FLOATS) -> Callable[[Callable[..., Any]], Any]:
    """It takes `size_average` and `reduce`, which PyTorch's own functions pass on, only as None."""

    def register(function: Callable[..., Any]) -> Any:
        def loss(*given: Any, size_average: Any = None, reduce: Any = None, **named: Any) -> Any:
            try:
                inspect.signature(function).bind(*given, **named)
            except TypeError as error:
                raise refusals.refusal(
                    f"`{name}` cannot take these arguments: {error}; name its options"
                ) from None
            if size_average is not None or reduce is not None:
                raise refusals.refusal("`size_average` and `reduce` are deprecated; pass `reduction`")
            return function(*given, **named)

        spells(name, kind, is_method=False)(loss)
        return function

    return register


def _weighted(values: Any, weight: Any) -> Any:
    return values if weight is None else values * weight


def _mean_by_weight(losses: Any, weight: Any, reduction: Any) -> Any:
    return _reduced(_weighted(losses, weight), reduction, None if weight is None else np.sum(weight))


@_loss("mse_loss")
def _mse_loss(input: Any, target: Any, *, reduction: Any = "mean", weight: Any = None) -> Any:
    return _mean_by_weight((input - target) ** 2, weight, reduction)


@_loss("l1_loss")
def _l1_loss(input: Any, target: Any, *, reduction: Any = "mean", weight: Any = None) -> Any:
    return _mean_by_weight(abs(input - target), weight, reduction)


@_loss("huber_loss")
def _huber_loss(
    input: Any, target: Any, reduction: Any = "mean", delta: Any = 1.0, weight: Any = None
) -> Any:
    return _reduced(_weighted(special("huber", delta, input - target), weight), reduction)


@_loss("smooth_l1_loss")
def _smooth_l1_loss(input: Any, target: Any, *, reduction: Any = "mean", beta: Any = 1.0) -> Any:
    gap = input - target
    return _reduced(abs(gap) if beta == 0 else special("huber", beta, gap) / beta, reduction)


@_loss("kl_div")
def _kl_div(input: Any, target: Any, *, reduction: Any = "mean", log_target: Any = False) -> Any:
    losses = (
        np.exp(target) * (target - input) if log_target else special("xlogy", target, target) - target * input
    )
    if reduction != "batchmean":
        return _reduced(losses, reduction)
    if input.ndim < 2:
        raise refusals.refusal(
            f'the body sees one row, so "batchmean" would divide by its width; '
            f'use reduction="sum", {_OUTSIDE}'
        )
    return np.sum(losses) / input.shape[0]


@_loss("binary_cross_entropy")
def _binary_cross_entropy(input: Any, target: Any, weight: Any = None, *, reduction: Any = "mean") -> Any:
    """As in PyTorch, a logarithm is at least -100."""
    logs = [
        np.where(edge, -100, np.clip(log(np.where(edge, 0.5, each)), -100, None))
        for log, each, edge in ((np.log, input, input == 0), (np.log1p, -input, input == 1))
    ]
    return _reduced(_weighted((target - 1) * logs[1] - target * logs[0], weight), reduction)


@_loss("binary_cross_entropy_with_logits")
def _with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: Any = "mean", pos_weight: Any = None
) -> Any:
    logs = _weighted(
        special("log_expit", input), None if pos_weight is None else (pos_weight - 1) * target + 1
    )
    return _reduced(_weighted((1 - target) * input - logs, weight), reduction)


@_loss("soft_margin_loss")
def _soft_margin_loss(input: Any, target: Any, *, reduction: Any = "mean") -> Any:
    return _reduced(-special("log_expit", input * target), reduction)


@_loss("margin_ranking_loss")
def _margin_ranking_loss(
    input1: Any, input2: Any, target: Any, margin: Any = 0, *, reduction: Any = "mean"
) -> Any:
    return _reduced(np.clip(margin - target * (input1 - input2), 0, None), reduction)


@_loss("triplet_margin_loss")
def _triplet_margin_loss(
    anchor: Any,
    positive: Any,
    negative: Any,
    margin: Any = 1.0,
    p: Any = 2,
    eps: Any = 1e-6,
    swap: Any = False,
    *,
    reduction: Any = "mean",
) -> Any:
    distance = functools.partial(pairwise_distance, p=p, eps=eps)
    far = (
        np.minimum(distance(anchor, negative), distance(positive, negative))
        if swap
        else distance(anchor, negative)
    )
    return _reduced(np.clip(margin + distance(anchor, positive) - far, 0, None), reduction)


def _by_class(weight: Any, input: Any) -> Any:
    return None if weight is None else weight.reshape(-1, *[1] * max(input.ndim - 2, 0))


@_loss("nll_loss", Kind.INDEXED)
def _nll_loss(
    input: Any, target: Any, weight: Any = None, *, ignore_index: Any = -100, reduction: Any = "mean"
) -> Any:
    return _of_labels(input, target, weight, ignore_index, reduction, 0)


def _of_labels(
    input: Any, target: Any, weight: Any, ignore_index: Any, reduction: Any, smoothing: Any
) -> Any:
    classes = min(1, input.ndim - 1)
    shape = input.shape[:classes] + input.shape[classes + 1 :]
    if not isinstance(target, Tracer) or target.shape not in (shape, shape or (1,)):
        raise refusals.refusal(
            f"within one row, input has shape {input.shape} and target {np.shape(target)}; pass labels of "
            f"shape {shape}. A target of shape [...] must be named in per_row"
        )
    if weight is not None and reduction == "mean" and not shape:
        raise refusals.refusal(
            f'the body sees one row, so "mean" would cancel its weight; use reduction="none", {_OUTSIDE}'
        )
    labels: Any = target.shaped(shape)
    is_kept = labels != ignore_index
    labels = np.where(is_kept, labels, 0)
    picked = gather(input, classes, np.expand_dims(labels, classes) if shape else labels).shaped(shape)
    weights = np.where(is_kept, np.ones_like(picked) if weight is None else weight[labels], 0)
    losses = -_weighted(picked, None if weight is None else weights)
    if smoothing != 0:
        uniform = -np.mean(_weighted(input, _by_class(weight, input)), classes)
        losses = (1 - smoothing) * losses + smoothing * uniform
    return _reduced(np.where(is_kept, losses, 0), reduction, np.sum(weights))


@_loss("cross_entropy", Kind.INDEXED)
def _cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: Any = -100,
    reduction: Any = "mean",
    label_smoothing: Any = 0.0,
) -> Any:
    if not 0 <= label_smoothing <= 1:
        raise refusals.refusal("label_smoothing is outside 0 to 1; pass a fraction")
    logs = log_softmax(input, classes := min(1, input.ndim - 1))
    if not (isinstance(target, Tracer) and is_float(target)):
        return _of_labels(logs, target, weight, ignore_index, reduction, label_smoothing)
    if target.shape != input.shape:
        raise refusals.refusal(
            f"target has floats of shape {target.shape}; pass {input.shape}, or integer labels"
        )
    if label_smoothing != 0:
        target = target * (1 - label_smoothing) + label_smoothing / input.shape[classes]
    return _reduced(-np.sum(_weighted(logs * target, _by_class(weight, input)), classes), reduction)
