"""Whose code a value is, and so whether what it reads can be followed, ignored, or neither."""

import argparse
import decimal
import enum
import fractions
import sys
import types
from typing import Any

import numpy as np

# Their results depend only on their arguments, or, as with logging, are not used.
_PURE = {
    *("abc", "bisect", "builtins", "cmath", "collections", "credit_numba", "enum", "fractions", "functools"),
    *("itertools", "logging", "math", "ml_dtypes", "numbers", "numpy", "operator", "scipy", "statistics"),
    *("types", "typing", "warnings", "_bisect", "_collections", "_functools", "_operator", "_warnings"),
}
# Except for these, which read files, or names that no bytecode shows.
_IMPURE_NAMES = {
    *("__import__", "eval", "exec", "globals", "input", "open"),
    *("fromfile", "genfromtxt", "load", "loadmat", "loadtxt", "memmap"),
}
# Too large to follow, and with state in C.
_OPAQUE = {*sys.stdlib_module_names, "cupy", "jax", "jaxlib", "numba", "pandas", "torch"}
_IMMUTABLE = (
    *(type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range, slice),
    *(fractions.Fraction, decimal.Decimal, np.finfo, np.iinfo, object, types.GenericAlias),
)
# Their instances hold nothing but attributes.
_PLAIN_BASES = (object, types.SimpleNamespace, argparse.Namespace, *argparse.Namespace.__bases__)
GRAD_MODES = ("enable_grad", "inference_mode", "no_grad", "set_grad_enabled")
RAW_LOSSES = [
    f"torch.{name}"
    for name in ("binary_cross_entropy_with_logits", "kl_div", "margin_ranking_loss", "triplet_margin_loss")
]
# The names of PyTorch's functions that a body can trace. `functions.pytorch` adds the rest.
TORCH_FUNCTIONS = {"finfo", "iinfo", "is_tensor", *GRAD_MODES, *RAW_LOSSES}
_TORCH_MODULES = {
    *("torch", "torch.functional", "torch.nn.functional", "torch.autograd.grad_mode"),
    *("torch._C._nn", "torch._C._special", "torch._C._linalg"),
}


class Owner(enum.Enum):
    USER = "its code is followed"
    PURE = "it reads nothing from outside"
    OPAQUE = "it may read anything"


def owner_of_module(module: Any) -> Owner:
    root, *rest = str(module).split(".")
    if root in _PURE:
        return Owner.OPAQUE if "random" in rest else Owner.PURE
    return Owner.OPAQUE if root in _OPAQUE else Owner.USER


def torch_name(definition: Any) -> str | None:
    """The name by which a body traces it, if it is one of those functions of PyTorch's."""
    is_definition = type(definition) in (types.FunctionType, types.BuiltinFunctionType, type)
    if not is_definition or definition.__module__ not in _TORCH_MODULES:
        return None
    name = definition.__name__.removeprefix("_").removeprefix("special_")
    # Where a namesake in another namespace has other defaults, the name keeps its namespace.
    if (qualified := f"{definition.__module__}.{name}") in RAW_LOSSES:
        return qualified
    name = (
        name.replace("_", ".") if name in ("linalg_norm", "linalg_diagonal") else name.removeprefix("linalg_")
    )
    return name if name.removesuffix("_") in TORCH_FUNCTIONS else None


def owner_of(definition: Any) -> Owner:
    """For a function or a class."""
    if isinstance(definition, types.FunctionType):  # `functools.wraps` overwrites `__module__`
        module = definition.__globals__.get("__name__")
    else:
        module = definition.__module__
        # A class that a factory makes, such as `make_dataclass`, claims the factory's module.
        if module in ("abc", "types") and not hasattr(sys.modules[module], definition.__name__):
            return Owner.USER
    if str(module).startswith("torch") and torch_name(definition):
        return Owner.PURE
    owner = owner_of_module(module)
    return Owner.OPAQUE if owner is Owner.PURE and definition.__name__ in _IMPURE_NAMES else owner


def is_immutable(value: Any) -> bool:
    kind = type(value)
    return (
        kind in _IMMUTABLE
        or (isinstance(value, np.dtype | np.generic) and not isinstance(value, np.void))
        or (kind.__module__ == "torch" and kind.__name__ in ("dtype", "device", "finfo", "iinfo"))
    )


def has_only_attributes(kind: type) -> bool:
    """Whether this class, apart from its bases, gives an instance no state but its attributes."""
    return (
        kind in _PLAIN_BASES
        or kind.__module__ in ("abc", "collections.abc", "enum", "typing")
        # A class that is written in C has methods of this type.
        or (
            owner_of(kind) is Owner.USER
            and not any(
                isinstance(each, types.MethodDescriptorType | types.WrapperDescriptorType)
                and each.__objclass__ is kind
                for each in vars(kind).values()
            )
        )
    )
