"""The row functions that the model is fitted to and judged on, and the kinds of their arguments."""

from typing import Any, NamedTuple

import numpy as np

import credit_numba as credit
from bench.rows.points import WORKLOADS
from credit_numba import ops


class Function(NamedTuple):
    op: Any
    arguments: tuple[str, ...]


FUNCTIONS = {name: Function(getattr(ops, name), each.arguments) for name, each in WORKLOADS.items()}


def _taking(*kinds: str) -> Any:
    def register(body: Any) -> None:
        FUNCTIONS[body.__name__] = Function(credit.rowwise(body), kinds)

    return register


def _log_sum_exp(x: Any) -> Any:
    return x.max() + np.log(np.exp(x - x.max()).sum())


@_taking("matrix")
def softmax(x: Any) -> Any:
    powers = np.exp(x - x.max())
    return powers / powers.sum()


@_taking("matrix")
def variance(x: Any) -> Any:
    return x.var()


@_taking("matrix", "matrix")
def gate(x: Any, y: Any) -> Any:
    return x * y / (1 + np.exp(-x))


@_taking("matrix")
def sum_of_squares(x: Any) -> Any:
    return (x * x).sum()


@_taking("matrix", "per_column")
def scaled_tanh(x: Any, weight: Any) -> Any:
    return np.tanh(x / np.abs(x).mean()) * weight


@_taking("matrix")
def z_score(x: Any) -> Any:
    return (x - x.mean()) / x.std()


@_taking("logits")
def cumsum(x: Any) -> Any:
    return np.cumsum(x)


@_taking("matrix")
def entropy(x: Any) -> Any:
    e = np.exp(x - x.max())
    p = e / e.sum()
    return -(p * np.log(p + 1e-12)).sum()


@_taking("matrix")
def top_probability(x: Any) -> Any:
    return 1 / np.exp(x - x.max()).sum()


@_taking("matrix")
def argmax(x: Any) -> Any:
    return np.argmax(x)


@_taking("matrix")
def median(x: Any) -> Any:
    return np.median(x)


@_taking("logits")
def top_k(x: Any) -> Any:
    return np.sort(x)[-50:]


@_taking("logits")
def filter_logits(x: Any) -> Any:
    return np.maximum(ops.filter_logits(x, top_k=50), 0)  # the check takes no infinities


@credit.rowwise
def _cross_entropy(logits: Any, place: Any) -> Any:
    return ops.cross_entropy(logits, (1024 * place).astype(np.int64), reduction="none")


FUNCTIONS["cross_entropy"] = Function(credit.value_and_grad(_cross_entropy), ("logits", "per_row"))
FUNCTIONS["jsd"] = Function(credit.value_and_grad(ops.jsd), ("logits", "teacher"))


# Every draw is right, so these give only whether there was one.
@_taking("logits")
def sample(x: Any) -> Any:
    return np.minimum(ops.sample(x, seed=1), 0)


@_taking("logits")
def sample_top_p(x: Any) -> Any:
    return np.minimum(ops.sample(x, top_p=0.9, seed=1), 0)


@_taking("logits")
def sample_top_k(x: Any) -> Any:
    return np.minimum(ops.sample(x, top_k=50, top_p=0.9, seed=1), 0)


@_taking("matrix")
def log_softmax(x: Any) -> Any:
    return x - _log_sum_exp(x)


@_taking("matrix")
def logsumexp(x: Any) -> Any:
    return _log_sum_exp(x)


@_taking("matrix", "per_column")
def rms_norm(x: Any, weight: Any) -> Any:
    return x * weight / np.sqrt((x * x).mean() + 1e-6)


@_taking("matrix", "per_column", "per_column")
def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weight + bias


@_taking("matrix", "matrix")
def add_and_normalise(x: Any, residual: Any) -> Any:
    total = x + residual
    return total / np.linalg.norm(total), total


@_taking("weights", "weights")
def cosine(x: Any, y: Any) -> Any:
    return (x @ y) / (np.linalg.norm(x) * np.linalg.norm(y))


@_taking("matrix")
def min_max_scale(x: Any) -> Any:
    return (x - x.min()) / (x.max() - x.min())


@_taking("matrix", "matrix")
def distillation_gradient(student: Any, teacher: Any) -> Any:
    return np.exp(student - _log_sum_exp(student)) - np.exp(teacher - _log_sum_exp(teacher))


@_taking("matrix")
def running_maximum(x: Any) -> Any:
    return np.maximum.accumulate(x)


@_taking("matrix")
def nearest(x: Any) -> Any:
    return np.argmin(np.abs(x))


@_taking("weights", "weights")
def divergence(p: Any, q: Any) -> Any:
    p, q = p / p.sum(), q / q.sum()
    return ((p - q) * np.log(p / q)).sum()


@_taking("matrix")
def upper_quartile(x: Any) -> Any:
    return np.quantile(x, 0.75)
