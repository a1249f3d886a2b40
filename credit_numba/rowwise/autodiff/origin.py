"""How a gradient op relates to the op that it differentiates."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple


class Origin(NamedTuple):
    """What a gradient op is the gradient of."""

    op: Any  # an `OpImpl`
    wrt: str | tuple[str, ...]
    with_value: bool
    keyword: str  # the parameter that takes the upstream gradients

    @property
    def names(self) -> tuple[str, ...]:
        return (self.wrt,) if isinstance(self.wrt, str) else self.wrt

    @property
    def signature(self) -> inspect.Signature:
        upstream = inspect.Parameter(self.keyword, inspect.Parameter.KEYWORD_ONLY, default=None)
        return self.op.signature.replace(parameters=[*self.op.signature.parameters.values(), upstream])

    def upstream_names(self, arguments: dict[str, Any]) -> list[str]:
        return [name for name in arguments if name.partition("[")[0] == self.keyword]

    def packed(self, value: Any, gradients: Sequence[Any]) -> Any:
        together = gradients[0] if isinstance(self.wrt, str) else tuple(gradients)
        return (value, together) if self.with_value else together
