"""The part of a row function that depends on no array, and so runs on the host."""

from typing import Any

import numpy as np

from credit_numba.rowwise.graph import Node, StraightLine, ancestors


class HostPart:
    """Turns scalar arguments and constants into kernel parameters, in float64 as Python would."""

    def __init__(self, nodes: list[Node], parameters: list[int]) -> None:
        needed = ancestors(nodes, parameters, lambda node: True)
        sources = {position: nodes[position] for position in needed if not nodes[position].operands}
        self._scalars = {at: node for at, node in sources.items() if node.op == "scalar"}
        self._constants = {
            at: np.frombuffer(node.detail, node.dtype)[0]
            for at, node in sources.items()
            if node.op == "constant"
        }
        self._operations = StraightLine(nodes, needed)
        self._parameters = parameters

    def __call__(self, arguments: dict[str, Any]) -> tuple[Any, ...]:
        values = {at: node.dtype.type(arguments[node.detail]) for at, node in self._scalars.items()}
        with np.errstate(all="ignore"):
            values = self._operations.run(values | self._constants)
        return tuple([values[position] for position in self._parameters])
