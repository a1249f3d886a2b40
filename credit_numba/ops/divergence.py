"""Divergences between the softmaxes of two rows of logits, for distillation."""

from typing import Any

import numpy as np

from credit_numba.ops import checks
from credit_numba.ops.distribution import Distribution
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
    gaps = np.where(p.weights == 0, 0, p.gaps - q.gaps)
    return p.expected(gaps) * p.coldness + (q.log_total - p.log_total)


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
    mixture = (1 - beta) * p.probabilities + beta * q.probabilities
    log_mixture = call("quick_log", np.maximum(mixture, np.finfo(mixture.dtype).tiny))

    def to_mixture(each: Distribution) -> Any:
        # The mixture minimises the loss, and probabilities sum to 1, so the ratio's own gradient is 0.
        return each.expected(
            with_slope(each.finite - each.log_total - log_mixture, Slope.NONE_TO_FIRST_ORDER)
        )

    return reduced((1 - beta) * to_mixture(p) + beta * to_mixture(q), reduction)
