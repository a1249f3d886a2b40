"""Pickles kernels, device functions and intrinsics as their definitions, with nothing that was compiled."""

import contextlib
import io
import pickle
import pkgutil
import sys
from typing import Any

from numba.cuda import cloudpickle

from credit_numba.errors import CreditError

_VERSION = 1, *sys.version_info[:2]  # of the format, and of Python's bytecode


class Picklable:
    """By name if another process can import it, and otherwise with its code, as Numba pickles a kernel."""

    __wrapped__: Any

    def __getstate__(self) -> dict[str, Any]:
        """The arguments that `__setstate__` gives to `__init__`."""
        raise NotImplementedError

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(**state)  # type: ignore[misc]

    def __reduce__(self) -> tuple[Any, ...]:
        if name := _importable_name(self):
            return pkgutil.resolve_name, (name,)
        return reduced_by_value(self)


def reduced_by_value(value: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns for a value that may hold lambdas, closures and kernels."""
    _Pickler(file := io.BytesIO()).dump(value)
    return _load, (_VERSION, file.getvalue())


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Picklable) and not _importable_name(value):
            # The state comes after the object, so that a function may refer to itself.
            return object.__new__, (type(value),), value.__getstate__()
        return super().reducer_override(value)


def _importable_name(value: Picklable) -> str | None:
    module = value.__wrapped__.__module__
    if module in sys.modules and module not in ("__main__", *cloudpickle.list_registry_pickle_by_value()):
        with contextlib.suppress(AttributeError, ValueError):
            if pkgutil.resolve_name(name := f"{module}:{value.__wrapped__.__qualname__}") is value:
                return name
    return None


def _load(version: tuple[int, int, int], pickled: bytes) -> Any:
    if version != _VERSION:
        raise CreditError(
            "this kernel or pipeline was pickled in format {} by Python {}.{}, and only those can load it; "
            "define it in a module that both sides import".format(*version)
        )
    return pickle.loads(pickled)
