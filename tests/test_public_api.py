"""The public names, signatures and flags are those in test_public_api.txt.

After a change that you intend, rewrite the listing with `python tests/test_public_api.py`, and read its diff.
"""

import argparse
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import cli
from credit_numba.sync.handle import Handle
from credit_numba.testing.coverage import Coverage

LISTING = Path(__file__).with_suffix(".txt")
MODULES = [
    "credit_numba",
    "credit_numba.sync",
    "credit_numba.testing",
    "credit_numba.torch",
    "credit_numba.transformers",
]
PROTOCOLS = ("__call__", "__getitem__")
# Users only make these, and hand them back.
OPAQUE = {"Copy", "In", "InOut", "Out", "RowStage", "Stage"}


class Shown(str):
    __repr__ = str.__str__


def default_of(parameter):
    """As a user would write it, and the same on every version of Python and NumPy."""
    value = parameter.default
    if value is parameter.empty:
        return value
    if isinstance(value, tuple) and any(map(inspect.isclass, value)):
        return Shown(f"({', '.join(each.__name__ for each in value)})")
    return Shown(getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value)))


def signature(function):
    """Without annotations, which no caller depends on."""
    parameters = [
        each.replace(annotation=each.empty, default=default_of(each))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters))


def is_ours(cls):
    return cls.__module__.startswith("credit_numba.")


def members(title, cls, instance=None):
    """The methods, properties and fields that this package gives a class."""
    own = [base for base in cls.__mro__ if is_ours(base)]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    for name in sorted(names | set(getattr(instance, "__dict__", ()))):
        if not name.startswith("_") or name in PROTOCOLS:
            member = getattr(cls, name, None)
            yield f"{title}.{name}{signature(member) if callable(member) else ''}"


def describe(title, value):
    if inspect.ismodule(value):
        yield ""
        exports = {f"{title}.{name}": getattr(value, name) for name in sorted(value.__all__)}
        for name in sorted(exports, key=lambda name: inspect.ismodule(exports[name])):
            yield from describe(name, exports[name])
    elif inspect.isclass(value):
        if value.__name__ in OPAQUE:
            yield f"class {title}{signature(value)}"
            return
        bases = ", ".join(base.__name__ for base in value.__bases__ if base is not object)
        inherits = issubclass(value, Exception) or getattr(value.__init__, "__module__", "").startswith(
            "torch"
        )
        yield f"class {title}{'' if inherits else signature(value)}" + f": {bases}" * bool(bases)
        yield from members(title, value)
    else:
        yield title + (signature(value) if callable(value) else "")


def returned_objects():
    """Users hold these, and never name their classes."""
    explanation = credit.ops.softmax.explain(np.ones((2, 8), np.float32), device="h100")
    with credit.simulate() as simulation:
        pass
    yield from (
        ("<row function>", credit.rowwise(lambda x: x)),
        ("<op>", credit.ops.group_norm),
        ("<explanation>", explanation),
        ("<kernel>", credit.jit(lambda: None)),
        ("<simulation>", simulation),
    )


def flags(parser):
    yield parser.prog
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from flags(command)
        elif not isinstance(action, argparse._HelpAction):
            words = [*(action.option_strings or [action.dest.upper()])]
            words += [f"{{{','.join(action.choices)}}}"] if action.choices else []
            words += ["VALUE"] * bool(action.option_strings and action.nargs != 0 and not action.choices)
            words += ["(required)"] * action.required
            has_default = action.nargs != 0 and action.default is not None
            yield " ".join([parser.prog, *words, *[f"(default {action.default})"] * has_default])


def listing():
    lines = ["# The public interface. tests/test_public_api.py writes and checks this file."]
    for name in MODULES:
        lines += describe(name, importlib.import_module(name))
    for title, value in returned_objects():
        lines += ["", *members(title, type(value), value)]
    lines += ["", *members("<coverage>", Coverage)]
    lines += ["", *(line for line in members("<stage in a kernel>", Handle) if "(" in line)]
    return "\n".join([*lines, "", *flags(cli._parser())]) + "\n"


def test_the_interface_is_the_listed_one():
    pytest.importorskip("torch")
    found, listed = listing().splitlines(), LISTING.read_text("utf-8").splitlines()
    changes = [f"- {line}" for line in listed if line not in found]
    changes += [f"+ {line}" for line in found if line not in listed]
    assert not changes, "\n".join([*changes, __doc__])


if __name__ == "__main__":
    LISTING.write_text(listing(), "utf-8")
