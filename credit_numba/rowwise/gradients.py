"""`credit.grad` and `credit.value_and_grad`."""

from collections.abc import Sequence
from typing import Any

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.rowwise.op import Op
from credit_numba.rowwise.runtime.op_impl import impl


def grad(function: Any, wrt: str | Sequence[str] | None = None) -> Op:
    """The row function that gives `function`'s gradient with respect to the named parameters.

    `wrt` is one name, by default the first, or several for a tuple of gradients. The result takes
    `function`'s arguments and `upstream=`, the gradient of its results, which for one loss defaults to 1.
    """
    return _checked(function)._gradient(_names(function, wrt))


def value_and_grad(function: Any, wrt: str | Sequence[str] | None = None) -> Op:
    """Like `grad`, but it returns `(value, gradient)`, from one read of the rows."""
    return _checked(function)._gradient(_names(function, wrt), with_value=True)


def _checked(function: Any) -> Op:
    if not isinstance(function, Op):
        raise ArgumentTypeError(f"function is {function!r}; pass an op, or a function under credit.rowwise")
    return function


def _names(function: Op, wrt: Any) -> str | tuple[str, ...]:
    known = list(impl(function).names)
    wrt = next(iter(known), "") if wrt is None else wrt
    names = list(wrt) if isinstance(wrt, tuple | list) else [wrt]
    if not names or any(name not in known or names.count(name) > 1 for name in names):
        raise ArgumentError(f"wrt is {wrt!r}; name one or more of {', '.join(known)}, each once")
    return wrt if isinstance(wrt, str) else tuple(names)
