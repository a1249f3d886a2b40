"""Finds, in a kernel's PTX, a peer's array given to an instruction that cannot reach other blocks."""

import re

from credit_numba.errors import ArgumentTypeError
from credit_numba.intrinsics.cluster import NOT_A_PEER

_STATEMENT = re.compile(r"\b(mapa\.u64|cvta\.to\.\S+|(?:mov|add|sub|mad|selp|and|or)\.\S+64)\s+([^;\n]+);")
_NARROWING = ("cvta.to.shared.u64", "cvta.to.shared::cta.u64", "cvta.to.global.u64")


def check_peer_addresses(name: str, ptx: str) -> None:
    """A peer's array has the type of any other, so this follows the addresses that `cluster.map` makes."""
    if "mapa.u64" not in ptx:
        return
    for function in re.split(r"\.(?:entry|func)\s", ptx):  # each has its own registers
        statements = [(first, *re.split(r"[\s,]+", rest)) for first, rest in _STATEMENT.findall(function)]
        remote = {result for operation, result, *_ in statements if operation == "mapa.u64"}
        known = 0
        while len(remote) > known:
            known = len(remote)
            for operation, result, *operands in statements:
                if remote.isdisjoint(operands):
                    continue
                if operation in _NARROWING:
                    raise ArgumentTypeError(
                        f"{name} gives an array from cluster.map to a block-local instruction; {NOT_A_PEER}"
                    )
                if not operation.startswith("cvta"):
                    remote.add(result)
