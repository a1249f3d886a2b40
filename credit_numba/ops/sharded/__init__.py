"""How the losses run on PyTorch's DTensors. The other files here are imported by the first such call."""

import functools
from typing import Any

from credit_numba.rowwise.op import Op
from credit_numba.rowwise.runtime.op_impl import impl


def with_sharding_rule(op: Op) -> Op:
    """Gives the op, and its gradients, the rule that has its name in `rules.BY_NAME`."""
    impl(op).sharding_rule = functools.partial(_apply, impl(op).name)
    return op


def _apply(name: str, *arguments: Any) -> Any:
    from credit_numba.ops.sharded import rules  # it imports PyTorch

    return rules.BY_NAME[name](*arguments)
