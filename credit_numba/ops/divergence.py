"""Divergences between the softmaxes of two rows of logits, for distillation."""

from typing import Any

import numpy as np

from credit_numba.ops import checks, numbers
from credit_numba.ops.distribution import NATS_PER_BIT, Distribution
from credit_numba.ops.reduction import reduced
from credit_numba.ops.sharded import with_sharding_rule
from credit_numba.rowwise.decorator import row_op
from credit_numba.rowwise.frontend.definition import Taken
from credit_numba.rowwise.frontend.tracer import call
from credit_numba.rowwise.functions.elementwise import multiply_add, stop_gradient, with_slope
from credit_numba.rowwise.primitives.derivatives import Slope


def _check(arguments: Taken) -> None:
    checks.rows(arguments, "student")
    checks.rows(arguments, "teacher")
    numbers.check(arguments)
    if "beta" in arguments:
        numbers.specialise(arguments, "beta", 0, 1)


def _distributions(student: Any, teacher: Any, temperature: Any) -> list[Distribution]:
    temperature = numbers.checked("temperature", temperature)
    return [Distribution(logits, temperature) for logits in np.broadcast_arrays(student, teacher)]


def _kl(p: Distribution, q: Distribution, is_unused: Any = None) -> Any:
    """Where it `is_unused` it is kept finite, or its gradient would be 0 times infinity."""
    adds_nothing = p.weights == 0 if is_unused is None else (p.weights == 0) | is_unused
    gaps = np.where(adds_nothing, 0, p.log_weights - q.log_weights)
    return (p.expected(gaps) + (q.log_total - p.log_total)) * NATS_PER_BIT


def _finished(divergence: Any, reduction: str) -> Any:
    """Rounding can take a divergence just below 0. This lifts it to 0, and keeps its gradient."""
    return reduced(divergence - stop_gradient(np.minimum(divergence, 0)), reduction)


@with_sharding_rule
@row_op(check=_check)
def kl_div(student: Any, teacher: Any, temperature: float = 1.0, reduction: str = "none") -> Any:
    """KL(teacher ‖ student), of the softmaxes of the logits over `temperature`."""
    of_student, of_teacher = _distributions(student, teacher, temperature)
    return _finished(_kl(of_teacher, of_student), reduction)


def _with_any_beta(stand_ins: Taken) -> Taken:
    """Another row function's number has not been specialised, so it must not pass for a plain one."""
    return stand_ins | {"beta": numbers.checked("beta", stand_ins["beta"])}


@with_sharding_rule
@row_op(check=_check, inlined=_with_any_beta)
def jsd(
    student: Any, teacher: Any, beta: float = 0.5, temperature: float = 1.0, reduction: str = "none"
) -> Any:
    """beta KL(teacher ‖ m) + (1 - beta) KL(student ‖ m), where m = beta teacher + (1 - beta) student.

    That vanishes at the ends, so beta=0 gives KL(teacher ‖ student), and beta=1 the reverse.
    """
    p, q = _distributions(student, teacher, temperature)
    # The op specialises a plain number that is 0 or 1. Any other value may turn out to be either.
    may_be_end, beta = not numbers.is_plain(beta), numbers.checked("beta", beta)
    if numbers.is_fixed_at(beta, 0) or numbers.is_fixed_at(beta, 1):
        return _finished(_kl(p, q) if beta else _kl(q, p), reduction)
    # In the units of the student's weights, so that no element need subtract a total's logarithm.
    share, tiny = beta * p.total * q.inverse_total, np.finfo(p.total.dtype).tiny
    log_mixture = call("quick_log2", multiply_add(p.weights, 1 - beta, multiply_add(q.weights, share, tiny)))

    def stationary(log_ratio: Any) -> Any:
        """The mixture minimises the loss, and probabilities sum to 1, so a ratio's own gradient is 0."""
        return with_slope(log_ratio, Slope.NONE_TO_FIRST_ORDER)

    from_p, from_q = [each.expected(stationary(each.finite_log_weights - log_mixture)) for each in (p, q)]
    from_q = from_q + stationary(np.log2(p.total / q.total))
    divergence = ((1 - beta) * from_p + beta * from_q) * NATS_PER_BIT
    if may_be_end:
        divergence = np.where(beta == 0, _kl(q, p, beta != 0), divergence)
        divergence = np.where(beta == 1, _kl(p, q, beta != 1), divergence)
    return _finished(divergence, reduction)
