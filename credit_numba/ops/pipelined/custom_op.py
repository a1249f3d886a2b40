"""Each pipelined op as a `torch.library` operator, which takes its arrays, its constants and `sync`."""

import functools
from typing import Any

import numpy as np
import torch

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.ops.pipelined.call import KINDS, REQUIRED, SYNCS, Kind, call_in_full
from credit_numba.ops.pipelined.checks import (
    check_choice,
    check_dtypes,
    is_per_column,
    refuse_gradients,
    refuse_tangents,
)


def call(kind: Kind, sync: str, arrays: tuple[Any, ...], constants: tuple[Any, ...]) -> torch.Tensor:
    check_choice("sync", sync, SYNCS)
    if torch.is_grad_enabled():
        refuse_gradients(kind.arrays, arrays)
    if has_forward_mode():
        refuse_tangents(kind.arrays, arrays)
    return getattr(torch.ops.credit_numba, kind.name).default(*arrays, *constants, sync)


def has_forward_mode() -> bool:
    """Whether forward-mode differentiation may be active. `torch.compile` can trace it."""
    return getattr(torch.autograd.forward_ad, "_current_level", 0) >= 0


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """Itself, or a copy that a kernel can read."""
    if tensor.is_contiguous() and not tensor.data_ptr() % VECTOR_BYTES:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


@entry_point
def _launch(kind: Kind, *operands: Any) -> torch.Tensor:
    """Runs the operator. It copies an awkward layout, which the compiler may have chosen."""
    given, constants, sync = (
        zip(kind.arrays, operands, strict=False),
        operands[len(kind.arrays) : -1],
        operands[-1],
    )
    arrays = tuple([each if each is None or is_per_column(name) else dense(each) for name, each in given])
    return shortcuts.call((kind, sync, constants), arrays, call_in_full, (kind, sync, arrays, constants), ())


def _layout(tensor: torch.Tensor) -> Buffer:
    return blank(tuple(tensor.shape), np.dtype(str(tensor.dtype).removeprefix("torch.")))


def _fake(kind: Kind, *operands: Any) -> torch.Tensor:
    """An empty result. Symbolic sizes are checked only at run time, or the graph would be tied to them."""
    x, _, w2 = operands[:REQUIRED]
    given = kind.named(operands[: len(kind.arrays)])
    if all([type(length) is int for each in given.values() for length in each.shape]):
        named = {name: _layout(each) for name, each in given.items()}
        check_dtypes(named)
        kind.problem(named, operands[len(kind.arrays) : -1])
    # The real result is on a GPU if any argument is, even if `x` is not.
    device = next((each.device for each in given.values() if not each.is_cpu), x.device)
    return x.new_empty((*x.shape[:-1], w2.shape[0]), device=device)


def _define(kind: Kind) -> None:
    def refuse(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        """Autograd calls this only if it is recording, as it may be when an exported program runs."""
        refuse_gradients(kind.arrays, inputs)

    arrays = [f"Tensor{'?' * (at >= REQUIRED)} {name}" for at, name in enumerate(kind.arrays)]
    schema, name = ", ".join([*arrays, kind.constants, "str sync"]), f"credit_numba::{kind.name}"
    _library.define(f"{kind.name}({schema}) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(kind.name, functools.partial(_launch, kind), "CompositeExplicitAutograd")
    torch.library.register_fake(name, functools.partial(_fake, kind), lib=_library)
    torch.library.register_autograd(name, lambda ctx, upstream: None, setup_context=refuse, lib=_library)


_library = torch.library.Library("credit_numba", "FRAGMENT")
for _kind in KINDS:
    _define(_kind)
