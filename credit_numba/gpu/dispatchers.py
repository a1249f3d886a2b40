"""What a function was given by Numba's own decorators."""

from typing import Any

# `cuda.jit` fills these in, so they say nothing of what the user wants.
_DEFAULTS = {"debug": False, "fastmath": False, "forceinline": False, "inline": "never", "lineinfo": False}
_DEFAULTS |= {"extensions": [], "link": [], "lto": True, "opt": True}


def options_of(dispatcher: Any) -> dict[str, Any]:
    options = dispatcher.targetoptions
    return {name: value for name, value in options.items() if value not in (None, _DEFAULTS.get(name))}


def signatures_of(dispatcher: Any) -> list[Any] | None:
    """None if it compiles for whatever arguments it gets."""
    return None if dispatcher._can_compile else [each.signature for each in dispatcher.overloads.values()]
