"""Numba's `extensions`: objects whose `prepare_args` converts a kernel's arguments before each launch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from credit_numba.dispatch.kernel_arguments import take_argument
from credit_numba.errors import ArgumentTypeError
from credit_numba.gpu.abi import is_tuple_type, numbas_type_of, type_of
from credit_numba.gpu.signatures import Signature, assembled, best_signature
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import check_nesting


def checked_extensions(extensions: Any) -> list[Any]:
    if not isinstance(extensions, list | tuple) or not all(
        hasattr(each, "prepare_args") for each in extensions
    ):
        raise ArgumentTypeError(
            f"extensions is {extensions!r}; give a list of objects that have a prepare_args method"
        )
    return list(extensions)


@dataclass
class Preparation:
    """One launch's calls of the extensions."""

    extensions: Sequence[Any]
    stream: Any = 0
    afterwards: list[Callable[[], Any]] = field(default_factory=list)  # to run after the launch

    def take(
        self, values: dict[str, Any], signatures: list[Signature] | None, buffers: dict[str, Buffer]
    ) -> tuple[Any, ...]:
        for name, value in values.items():
            check_nesting(name, value)
        if signatures and len(signatures) == 1 and len(signatures[0]) == len(values):
            kinds = signatures[0]  # as in Numba, the values need no type of their own
        else:
            given = {name: _type_of(name, value) for name, value in values.items()}
            kinds = best_signature(given, signatures) if signatures else tuple(given.values())
        return tuple(
            assembled(name, take_argument(name, self._prepared(kind, value), buffers), kind)
            for (name, value), kind in zip(values.items(), kinds, strict=True)
        )

    def _prepared(self, kind: Any, value: Any) -> Any:
        for extension in reversed(self.extensions):
            kind, value = extension.prepare_args(kind, value, stream=self.stream, retr=self.afterwards)
        if is_tuple_type(kind) and len(kind) == len(value):
            return tuple(map(self._prepared, kind, value))
        return value


def _type_of(name: str, value: Any) -> Any:
    """Numba's own answer, which an extension's author has registered, or else ours."""
    return numbas_type_of(value) or type_of(take_argument(name, value, {}))
