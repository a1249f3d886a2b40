"""A head's sums and means. The chunks give a sum, which a mean divides by the whole batch's count."""

from typing import Any

import torch

from credit_numba.ops import checks, numbers
from credit_numba.ops.cross_entropy import cross_entropy
from credit_numba.ops.head.call import row_count
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, impl

_LARGEST_FLOAT16_POWER = 2.0**15


def bind(op: OpImpl, given: tuple[Any, ...], named: Arguments) -> tuple[Arguments, Any, str]:
    """The arguments for one result per row, `out`, and the reduction that is left to the head.

    A user's function with a parameter `reduction` keeps it.
    """
    named, has_own = dict(named), "reduction" in op.signature.parameters
    reduction = "none" if has_own else named.pop("reduction", "none")
    arguments, out = op.bind(given, named)
    if has_own and op.watched is None:
        reduction, arguments["reduction"] = arguments["reduction"], "none"
    checks.choice("reduction", reduction, "none", "mean", "sum")
    return arguments, out, reduction


def unit_upstream(op: OpImpl, arguments: Arguments, dtype: torch.dtype) -> float:
    """An upstream for which the logits' gradient neither overflows nor vanishes, or 0 if none is known.

    bfloat16 has float32's range. float16 does not, and needs a bound on the gradient.
    """
    if dtype != torch.float16:
        return 1.0
    is_within_one = _has_labels(op, arguments) and arguments["weight"] is None
    return _LARGEST_FLOAT16_POWER if is_within_one and numbers.is_fixed_at(arguments["z_loss"], 0) else 0.0


def count(op: OpImpl, arguments: Arguments, tensors: Arguments, total: torch.Tensor) -> Any:
    """What a mean divides `total` by."""
    if not _has_labels(op, arguments):
        return row_count(tensors)
    target, weight = arguments["target"], arguments["weight"]
    if not isinstance(target, torch.Tensor):
        target = total.new_full((row_count(tensors),), target, dtype=torch.int64)
    target = target.to(total.device, torch.int64)
    is_counted = target != arguments["ignore_index"]
    if weight is None:
        return is_counted.sum()
    shares = weight.to(total)[target.clamp(0, len(weight) - 1)]
    return torch.where(is_counted, shares, 0).sum()


def _has_labels(op: OpImpl, arguments: Arguments) -> bool:
    if op is not impl(cross_entropy):
        return False
    return not (isinstance(target := arguments["target"], torch.Tensor) and target.is_floating_point())
