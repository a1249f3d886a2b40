"""Divergences between the softmaxes of two rows of logits, for distillation."""

from typing import Any

import numpy as np

from credit_numba.ops import checks
from credit_numba.ops.distribution import NATS_PER_BIT, Distribution
from credit_numba.ops.reduction import reduced
from credit_numba.rowwise.definition import Taken
from credit_numba.rowwise.elementwise import with_slope
from credit_numba.rowwise.function import row_op
from credit_numba.rowwise.graph import Slope
from credit_numba.rowwise.tracer import call


def _check(arguments: Taken) -> None:
    checks.rows(arguments, "student")
    checks.rows(arguments, "teacher")
    checks.number(arguments, "temperature", above=0)
    if "beta" in arguments:
        checks.number(arguments, "beta", least=0, most=1)
        checks.specialise(arguments, "beta", 0, 1)


def _distributions(student: Any, teacher: Any, temperature: Any) -> list[Distribution]:
    return [Distribution(logits, temperature) for logits in np.broadcast_arrays(student, teacher)]


def _kl(p: Distribution, q: Distribution) -> Any:
    gaps = np.where(p.weights == 0, 0, p.log_weights - q.log_weights)
    return (p.expected(gaps) + (q.log_total - p.log_total)) * NATS_PER_BIT


@row_op(check=_check)
def kl_div(student: Any, teacher: Any, temperature: float = 1.0, reduction: str = "none") -> Any:
    """KL(teacher ‖ student), of the softmaxes of the logits over `temperature`."""
    of_student, of_teacher = _distributions(student, teacher, temperature)
    return reduced(_kl(of_teacher, of_student), reduction)


@row_op(check=_check)
def jsd(
    student: Any, teacher: Any, beta: float = 0.5, temperature: float = 1.0, reduction: str = "none"
) -> Any:
    """beta KL(teacher ‖ m) + (1 - beta) KL(student ‖ m), where m = beta teacher + (1 - beta) student.

    That vanishes at the ends, so beta=0 gives KL(teacher ‖ student), and beta=1 the reverse.
    """
    p, q = _distributions(student, teacher, temperature)
    if checks.is_fixed_at(beta, 0) or checks.is_fixed_at(beta, 1):
        return reduced(_kl(p, q) if beta else _kl(q, p), reduction)
    mixture = p.weights * ((1 - beta) * p.inverse_total) + q.weights * (beta * q.inverse_total)
    log_mixture = call("quick_log2", np.maximum(mixture, np.finfo(mixture.dtype).tiny))

    def to_mixture(each: Distribution) -> Any:
        log_ratio = each.finite_log_weights - each.log_total - log_mixture
        # The mixture minimises the loss, and probabilities sum to 1, so the ratio's own gradient is 0.
        return each.expected(with_slope(log_ratio, Slope.NONE_TO_FIRST_ORDER)) * NATS_PER_BIT

    return reduced((1 - beta) * to_mixture(p) + beta * to_mixture(q), reduction)
