"""The settings of a simulation."""

from dataclasses import dataclass

from credit_numba.errors import ArgumentTypeError
from credit_numba.kernel.integers import as_count
from credit_numba.kernel.limits import Limits, limits_of


@dataclass(frozen=True)
class Options:
    """See `credit.simulate`."""

    seed: int = 0
    arch: str = "sm_90"
    checks: bool = True
    resident_blocks: int | None = None
    max_threads: int = 1 << 20
    max_elements: int = 1 << 25
    max_polls: int = 100_000
    typed: bool = True

    def __post_init__(self) -> None:
        limits_of(self.arch)
        for name in ("checks", "typed"):
            if not isinstance(value := getattr(self, name), bool):
                raise ArgumentTypeError(f"{name} must be True or False, not {value!r}")
        least = {"seed": 0, "max_threads": 1, "max_elements": 1, "max_polls": 1}
        if self.resident_blocks is not None:
            least["resident_blocks"] = 1
        for name, lowest in least.items():
            object.__setattr__(self, name, as_count(name, getattr(self, name), lowest))

    @property
    def limits(self) -> Limits:
        return limits_of(self.arch)
