"""Correct kernels and their broken twins. Each takes `broken`, and makes its one mistake if that is set."""

from tests.sim.pairs import copies, copy_groups, faults, peer_copies, races, warps
from tests.sim.pairs.harness import PAIRS

__all__ = ["PAIRS", "copies", "copy_groups", "faults", "peer_copies", "races", "warps"]
