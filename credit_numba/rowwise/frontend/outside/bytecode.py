"""The names that a function's bytecode reads."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELLS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


class Step(NamedTuple):
    key: Any
    is_item: bool  # `[key]`, and not `.key`


class Path(NamedTuple):
    """A variable, and the attributes and constant subscripts that follow it, as in `config.rates[0]`."""

    name: str
    is_global: bool
    steps: tuple[Step, ...]


class Names(NamedTuple):
    paths: list[Path]
    attributes: list[str]  # of values that no path leads to, such as a call's result
    assigned: set[str]
    imports: list[str]
    constants: list[Any]
    has_class_pattern: bool  # `case Point(x, y)` reads attributes without naming them
    writes_globals: bool


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    """Those of its nested functions and comprehensions too."""
    steps = [each for inner in nested_code(code) for each in dis.get_instructions(inner)]
    steps = [each for each in steps if each.opname != "EXTENDED_ARG" or each.is_jump_target]
    paths, attributes, imports = [], [], []
    assigned: set[str] = set()
    at = 0
    while at < len(steps):
        operation, value = steps[at].opname, steps[at].argval
        at += 1
        # From Python 3.13, one instruction may load or store two locals.
        variables = value if isinstance(value, tuple) else (value,)
        if operation.startswith(("STORE_FAST", "STORE_DEREF")):
            assigned.update(variables)
        if operation in _GLOBALS or operation in _CELLS or "LOAD_FAST" in operation:
            following, at = _steps_from(steps, at)
            paths += [Path(name, False, ()) for name in variables[:-1]]
            paths.append(Path(variables[-1], operation in _GLOBALS, following))
        elif operation in (*_ATTRIBUTES, "LOAD_SUPER_ATTR"):
            attributes.append(value)
        elif operation == "IMPORT_NAME":
            imports.append(value)
    constants = [each for inner in nested_code(code) for each in inner.co_consts]
    return Names(
        list(dict.fromkeys(paths)),
        attributes,
        assigned,
        imports,
        [each for each in constants if not isinstance(each, CodeType)],
        any(each.opname == "MATCH_CLASS" for each in steps),
        any(each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for each in steps),
    )


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _steps_from(instructions: list[dis.Instruction], at: int) -> tuple[tuple[Step, ...], int]:
    """A path ends where a jump joins it, since in `(a if c else b).scale` the attribute is `a`'s too."""
    steps = []
    while at + 1 < len(instructions) and not instructions[at].is_jump_target:
        first, second = instructions[at : at + 2]
        if first.opname in _ATTRIBUTES:
            steps.append(Step(first.argval, False))
            at += 1
        elif first.opname == "LOAD_CONST" and second.opname == "BINARY_SUBSCR" and not second.is_jump_target:
            steps.append(Step(first.argval, True))
            at += 2
        else:
            break
    return tuple(steps), at
