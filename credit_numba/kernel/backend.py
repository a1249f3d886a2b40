"""What runs a kernel: a GPU, or the simulator."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import Limits

# Takes the leaves of arguments like the bound ones, and a stream. Of a buffer it uses the pointer and owner.
BoundKernel = Callable[[Sequence[Any], Any], None]
# An option of ours among Numba's: the most registers that a thread may have, unless it would then spill.
SOFT_REGISTER_LIMIT = "soft_register_limit"


@dataclass(eq=False)
class Source:
    """A kernel's Python function, Numba's options for it, and what backends have made of it."""

    function: Callable[..., None]
    options: dict[str, Any] = field(default_factory=dict)
    may_be_saved: bool = True  # in the disk cache
    compiled: dict[Any, Any] = field(default_factory=dict)
    binaries: dict[Any, Any] = field(default_factory=dict)
    typed: dict[Any, Any] = field(default_factory=dict)  # Numba's IR, for the simulator

    @property
    def optimised(self) -> "Source":
        """Under `opt=False` pointers pass through the stack, which hides the arrays that a kernel writes."""
        return self if self.options.get("opt", True) else self._optimised_copy

    @functools.cached_property
    def _optimised_copy(self) -> "Source":
        return Source(self.function, self.options | {"opt": True, "debug": False}, self.may_be_saved)


class Backend(Protocol):
    @property
    def limits(self) -> Limits: ...

    @property
    def device(self) -> int | None:
        """Where its arrays must be. None is the host."""

    def bind(self, source: Source, launch: Launch, arguments: tuple[Any, ...]) -> BoundKernel:
        """Check and prepare a launch on buffers, NumPy scalars, None, and tuples of them.

        Shapes, strides and types are fixed from here on; pointers and scalar values are not.
        """

    def resident(self, source: Source, launch: Launch, arguments: tuple[Any, ...]) -> int:
        """How many of this launch's clusters keep the backend full, with none waiting to start."""
