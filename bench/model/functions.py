"""The row functions that the model is fitted to and judged on, each beside its float64 reference.

A reference takes tensors, and uses only their methods, since the tables import this without PyTorch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import credit_numba as credit
from bench.rows.points import WORKLOADS
from credit_numba import ops


class Function(NamedTuple):
    op: Any
    arguments: tuple[str, ...]


FUNCTIONS = {name: Function(getattr(ops, name), each.arguments) for name, each in WORKLOADS.items()}
REFERENCES: dict[str, Callable[..., Any]] = {}  # the workloads' are in rows/formulas.py


def _matching(reference: Callable[..., Any], *kinds: str) -> Any:
    """Register a row function, with its reference and the kinds of its arguments."""

    def register(body: Any) -> None:
        FUNCTIONS[body.__name__] = Function(credit.rowwise(body), kinds)
        REFERENCES[body.__name__] = reference

    return register


def _log_sum_exp(x: Any) -> Any:
    return x.max() + np.log(np.exp(x - x.max()).sum())


@_matching(lambda x: x.softmax(-1), "matrix")
def softmax(x: Any) -> Any:
    powers = np.exp(x - x.max())
    return powers / powers.sum()


@_matching(lambda x: x.var(-1, correction=0), "matrix")
def variance(x: Any) -> Any:
    return x.var()


@_matching(lambda x, y: x * x.sigmoid() * y, "matrix", "matrix")
def gate(x: Any, y: Any) -> Any:
    return x * y / (1 + np.exp(-x))


@_matching(lambda x: x.square().sum(-1), "matrix")
def sum_of_squares(x: Any) -> Any:
    return (x * x).sum()


@_matching(lambda x, y: (x * y).sum(-1), "weights", "weights")
def dot(x: Any, y: Any) -> Any:
    return x @ y


@_matching(lambda x, weight: weight * (x / x.abs().mean(-1, True)).tanh(), "matrix", "per_column")
def scaled_tanh(x: Any, weight: Any) -> Any:
    return np.tanh(x / np.abs(x).mean()) * weight


def _z_scores(x: Any, eps: float = 0) -> Any:
    return (x - x.mean(-1, True)) / (x.var(-1, correction=0, keepdim=True) + eps).sqrt()


@_matching(_z_scores, "matrix")
def z_score(x: Any) -> Any:
    return (x - x.mean()) / x.std()


@_matching(lambda x: x.cumsum(-1), "logits")
def cumsum(x: Any) -> Any:
    return np.cumsum(x)


@_matching(lambda x: -x.softmax(-1).xlogy(x.softmax(-1) + 1e-12).sum(-1), "matrix")
def entropy(x: Any) -> Any:
    e = np.exp(x - x.max())
    p = e / e.sum()
    return -(p * np.log(p + 1e-12)).sum()


@_matching(lambda x: x.softmax(-1).amax(-1), "matrix")
def top_probability(x: Any) -> Any:
    return 1 / np.exp(x - x.max()).sum()


@_matching(lambda x: x.argmax(-1), "matrix")
def argmax(x: Any) -> Any:
    return np.argmax(x)


@_matching(lambda x: x.quantile(0.5, -1), "matrix")
def median(x: Any) -> Any:
    return np.median(x)


@_matching(lambda x: x.topk(50).values.flip(-1), "logits")
def top_k(x: Any) -> Any:
    return np.sort(x)[-50:]


@_matching(lambda x: x * (x >= x.topk(50).values[:, -1:]), "logits")
def filter_logits(x: Any) -> Any:
    return np.maximum(ops.filter_logits(x, top_k=50), 0)  # the check takes no infinities


@credit.rowwise
def _cross_entropy(logits: Any, place: Any) -> Any:
    return ops.cross_entropy(logits, (1024 * place).astype(np.int64), reduction="none")


def _cross_entropy_and_gradient(logits: Any, place: Any) -> Any:
    is_target = logits.new_zeros(logits.shape).scatter(-1, (1024 * place).long(), 1)
    return -(logits.log_softmax(-1) * is_target).sum(-1), logits.softmax(-1) - is_target


def _jsd_and_gradient(student: Any, teacher: Any) -> Any:
    p, q = student.softmax(-1), teacher.softmax(-1)
    ratios = [(2 * each / (p + q)).log() for each in (p, q)]
    from_p, from_q = (p * ratios[0]).sum(-1, True), (q * ratios[1]).sum(-1, True)
    return (from_p + from_q)[:, 0] / 2, p * (ratios[0] - from_p) / 2


FUNCTIONS["cross_entropy"] = Function(credit.value_and_grad(_cross_entropy), ("logits", "per_row"))
FUNCTIONS["jsd"] = Function(credit.value_and_grad(ops.jsd), ("logits", "teacher"))
REFERENCES |= {"cross_entropy": _cross_entropy_and_gradient, "jsd": _jsd_and_gradient}


# Every draw is right, so these give only whether there was one.
@_matching(lambda x: x.new_zeros(len(x)), "logits")
def sample(x: Any) -> Any:
    return np.minimum(ops.sample(x, seed=1), 0)


@_matching(lambda x: x.new_zeros(len(x)), "logits")
def sample_top_p(x: Any) -> Any:
    return np.minimum(ops.sample(x, top_p=0.9, seed=1), 0)


@_matching(lambda x: x.new_zeros(len(x)), "logits")
def sample_top_k(x: Any) -> Any:
    return np.minimum(ops.sample(x, top_k=50, top_p=0.9, seed=1), 0)


@_matching(lambda x: x.log_softmax(-1), "matrix")
def log_softmax(x: Any) -> Any:
    return x - _log_sum_exp(x)


@_matching(lambda x: x.logsumexp(-1), "matrix")
def logsumexp(x: Any) -> Any:
    return _log_sum_exp(x)


@_matching(lambda x, weight: weight * x * (x.square().mean(-1, True) + 1e-6).rsqrt(), "matrix", "per_column")
def rms_norm(x: Any, weight: Any) -> Any:
    return x * weight / np.sqrt((x * x).mean() + 1e-6)


@_matching(lambda x, weight, bias: _z_scores(x, 1e-5) * weight + bias, "matrix", "per_column", "per_column")
def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weight + bias


@_matching(lambda x, y: ((x + y) / (x + y).norm(dim=-1, keepdim=True), x + y), "matrix", "matrix")
def add_and_normalise(x: Any, residual: Any) -> Any:
    total = x + residual
    return total / np.linalg.norm(total), total


@_matching(lambda x, y: (x * y).sum(-1) / x.norm(dim=-1) / y.norm(dim=-1), "weights", "weights")
def cosine(x: Any, y: Any) -> Any:
    return (x @ y) / (np.linalg.norm(x) * np.linalg.norm(y))


@_matching(lambda x: (x - x.amin(-1, True)) / (x.amax(-1, True) - x.amin(-1, True)), "matrix")
def min_max_scale(x: Any) -> Any:
    return (x - x.min()) / (x.max() - x.min())


@_matching(lambda student, teacher: student.softmax(-1) - teacher.softmax(-1), "matrix", "matrix")
def distillation_gradient(student: Any, teacher: Any) -> Any:
    return np.exp(student - _log_sum_exp(student)) - np.exp(teacher - _log_sum_exp(teacher))


@_matching(lambda x: x.cummax(-1).values, "matrix")
def running_maximum(x: Any) -> Any:
    return np.maximum.accumulate(x)


@_matching(lambda x: x.abs().argmin(-1), "matrix")
def nearest(x: Any) -> Any:
    return np.argmin(np.abs(x))


def _divergences(p: Any, q: Any) -> Any:
    p, q = p / p.sum(-1, True), q / q.sum(-1, True)
    return ((p - q) * (p / q).log()).sum(-1)


@_matching(_divergences, "weights", "weights")
def divergence(p: Any, q: Any) -> Any:
    p, q = p / p.sum(), q / q.sum()
    return ((p - q) * np.log(p / q)).sum()


@_matching(lambda x: x.quantile(0.75, -1), "matrix")
def upper_quartile(x: Any) -> Any:
    return np.quantile(x, 0.75)
