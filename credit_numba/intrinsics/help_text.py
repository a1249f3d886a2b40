"""What `help()` shows of an object that stands for a function: its `repr`, and then its docstring."""

import inspect
from collections.abc import Callable
from typing import Any

_LONGEST_REPR = 100  # `help()` cuts the middle out of a longer one


def call_of(name: str, function: Callable[..., Any]) -> str:
    """The signature as a caller writes it, without annotations."""
    parameters = inspect.signature(function).parameters.values()
    return f"{name}{inspect.Signature([*map(_plain, parameters)])}"


def _plain(parameter: inspect.Parameter) -> inspect.Parameter:
    """An array default is not printed, which could wait for a GPU."""
    default = parameter.default
    is_array = hasattr(type(default), "__dlpack__")
    return parameter.replace(annotation=parameter.empty, default=... if is_array else default)


def with_signature(shown: Any, text: str | None) -> str | None:
    """A docstring for `shown`. It starts with the signature, unless `help()` finds that in the `repr`."""
    call, short = call_of(shown.__name__, shown), repr(shown)
    if text and call in short and len(short) <= _LONGEST_REPR:
        return text
    return f"{call}\n\n{inspect.cleandoc(text or '')}".strip()
