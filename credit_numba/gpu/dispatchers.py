"""What a function was given by Numba's own decorators."""

from typing import Any

from credit_numba.errors import ArgumentTypeError

# `cuda.jit` fills these in, so they say nothing of what the user wants.
_DEFAULTS = {"debug": False, "fastmath": False, "forceinline": False, "inline": "never", "lineinfo": False}
_DEFAULTS |= {"link": [], "lto": True, "opt": True}


def options_of(dispatcher: Any) -> dict[str, Any]:
    options = dispatcher.targetoptions
    if options.get("extensions"):
        raise ArgumentTypeError(
            f"{dispatcher.__name__} has Numba's extensions, which credit.jit cannot apply; "
            "give it the kernel's py_func, and convert the arguments before the launch"
        )
    return {name: value for name, value in options.items() if value not in (None, _DEFAULTS.get(name))}


def signatures_of(dispatcher: Any) -> list[Any] | None:
    """None if it compiles for whatever arguments it gets."""
    return None if dispatcher._can_compile else [each.signature for each in dispatcher.overloads.values()]
