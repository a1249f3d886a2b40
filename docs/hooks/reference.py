"""Writes the API reference from the docstrings. A public name that has none fails the build.

It imports the package, since ops, kernels and intrinsics are objects whose signatures no parser can see.
"""

import importlib
import inspect
import logging
import re
from collections.abc import Iterator
from typing import Any

import credit_numba as credit
from credit_numba import errors
from credit_numba.rowwise.control.generator import Generator
from credit_numba.rowwise.explain.facts import Explanation
from credit_numba.rowwise.op import Op
from credit_numba.sim.simulation import Simulation
from credit_numba.sync.handle import Handle
from credit_numba.sync.timeline import Span, Timeline
from credit_numba.testing.coverage import Coverage

_log = logging.getLogger("mkdocs.hooks.reference")
_MODULES = ["", ".sync", ".testing", ".torch", ".transformers"]
# Users only make these, and hand them back.
_OPAQUE = {"Copy", "In", "InOut", "Out", "RowStage", "Stage"}
# Users hold these, and never name their classes.
_RETURNED = {
    "op": ("A row function or an op", Op),
    "explanation": ("What `explain` returns", Explanation),
    "rng": ("What `default_rng` returns", Generator),
    "kernel": ("A kernel", type(credit.jit(lambda: None))),
    "device": ("What `simulate` gives its `with` block", Simulation),
    "stage": ("A stage, inside its kernel", Handle),
    "timeline": ("What `Pipeline.trace` returns", Timeline),
    "covered": ("What `check_kernel` returns", Coverage),
}
# In place of their classes' docstrings, which are for the package's developers.
_INTRODUCTIONS = {
    "op": "Call it with its own arguments, and any of `axis=`, `out=` and `schedule=` that it supports.",
    "kernel": "Launch it as `kernel[grid, block, stream, shared_bytes](...)`. It also has Numba's `py_func`, "
    "`extensions` and `specialized`.",
    "stage": "The first argument of a `Stage`'s kernel.",
}


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.name != "reference":
        return markdown
    return "\n\n".join([markdown, *_sections()])


def _sections() -> Iterator[str]:
    for suffix in _MODULES:
        yield from _module(f"credit_numba{suffix}", importlib.import_module(f"credit_numba{suffix}"))
    yield "## credit_numba.errors"
    for name, each in inspect.getmembers(errors, inspect.isclass):
        yield from _entry(name, each)
    for name, (title, kind) in _RETURNED.items():
        yield f"## {title}"
        yield _INTRODUCTIONS.get(name) or _text(name, kind)
        yield from _methods(name, kind, "###")
        if kind is Timeline:
            yield from _entry("Span", Span)


def _module(title: str, module: Any) -> Iterator[str]:
    yield f"## {title}"
    yield _text(title, module)
    exports = {name: getattr(module, name) for name in module.__all__}
    for name, value in exports.items():
        if not inspect.ismodule(value):
            yield from _entry(name, value)
    for name, value in exports.items():
        if inspect.ismodule(value):
            yield from _module(f"{title}.{name}", value)


def _entry(name: str, value: Any, level: str = "###", text: str = "") -> Iterator[str]:
    yield f"{level} {name}"
    if inspect.isclass(value) and issubclass(value, BaseException):
        yield f"```python\nclass {name}({', '.join(base.__name__ for base in value.__bases__)})\n```"
    elif callable(value):
        own = "stage" if name.startswith("stage.") else "self"
        yield f"```python\n{name}{_signature(value, own)}\n```"
    yield text or _text(name, value)
    if inspect.isclass(value) and name not in _OPAQUE:
        yield from _methods(name, value, level + "#")


def _methods(title: str, kind: type, level: str) -> Iterator[str]:
    """Those that have a docstring of this package's. The others serve the package itself."""
    own = [base for base in reversed(kind.__mro__) if base.__module__.startswith("credit_numba.")]
    members = {name: each for base in own for name, each in vars(base).items() if not name.startswith("_")}
    for name, member in sorted(members.items()):
        if (callable(member) or isinstance(member, property)) and member.__doc__:
            yield from _entry(f"{title}.{name}", member, level)
        elif kind is Generator:
            yield from _entry(f"{title}.{name}", member, level, f"As `numpy.random.Generator.{name}`.")


class _Written(str):
    __repr__ = str.__str__


def _signature(function: Any, own: str) -> str:
    """As a caller writes it, without annotations. `own` is a method's name for its object."""

    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if default is not parameter.empty:
            default = _Written(getattr(default, "__name__", None) or re.sub(r" at 0x\w+", "", repr(default)))
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(each) for each in parameters if each.name != own]))


def _text(name: str, value: Any) -> str:
    """The docstring, less any signature that it starts with. A line such as `name: text` is a list item."""
    text = re.sub(r"\A\w+\(.*\)(\n\n|\Z)", "", inspect.cleandoc(value.__doc__ or ""))
    if not text:
        _log.warning("%s has no docstring", name)
    return re.sub(r"^(\w+(?:, \w+)*): ", r"- `\1`: ", text, flags=re.MULTILINE)
