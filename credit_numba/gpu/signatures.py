"""Declared signatures, and the conversion of arguments to the types that they declare."""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.core import sigutils
from numba.cuda.descriptor import cuda_target

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.gpu.abi import POINTERS, SCALARS, fields_of, type_of
from credit_numba.intrinsics.emitter import dtype_of
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import is_branch
from credit_numba.kernel.typed_arguments import PointerArgument, StructArgument, Typed

Signature = tuple[types.Type, ...]


def parse_signatures(signatures: Any) -> list[Signature]:
    listed = signatures if isinstance(signatures, list) else [signatures]
    try:
        return [sigutils.normalize_signature(signature)[0] for signature in listed]
    except (TypeError, NameError, SyntaxError) as error:
        raise ArgumentTypeError(f"{signatures!r} is neither a function nor a Numba signature") from error


def best_signature(given: dict[str, types.Type], signatures: list[Signature]) -> Signature:
    """The one that Numba would pick."""
    # Each is ranked as if it declared what was given for its pointers, since Numba converts nothing to one.
    cases = {
        tuple(map(_wanted_for, given.values(), signature)): signature
        for signature in reversed(signatures)
        if len(signature) == len(given)
    }
    ranked = [types.void(*case) for case in reversed(cases)]
    if (
        best := cuda_target.typing_context.resolve_overload("kernel", ranked, (*given.values(),), {})
    ) is None:
        nearest = min((_misfits(given, signature) for signature in signatures), key=len)
        raise ArgumentTypeError(f"the arguments fit none of the kernel's signatures: {'; '.join(nearest)}")
    return cases[best.args]


def conform(arguments: dict[str, Any], signatures: list[Signature]) -> tuple[Any, ...]:
    """The arguments, converted to the types of the best signature."""
    best = best_signature({name: type_of(argument) for name, argument in arguments.items()}, signatures)
    return tuple(map(converted, arguments, arguments.values(), best))


def converted(name: str, argument: Any, declared: types.Type) -> Any:
    """Arrays stay as they are, so that a kernel is compiled for their own layouts."""
    if isinstance(declared, SCALARS):
        while isinstance(argument, Typed):  # an IntEnum
            (argument,) = argument
        return argument.astype(dtype_of(declared)) if isinstance(argument, np.generic) else argument
    if isinstance(argument, Typed):
        return argument
    if isinstance(declared, POINTERS):
        return _pointer(name, argument, declared)
    if isinstance(declared, types.BaseTuple) and is_branch(argument) and len(argument) == len(declared):
        names = [f"{name}[{at}]" for at in range(len(argument))]
        return _tuple_like(declared, list(map(converted, names, argument, declared)))
    return argument


def assembled(name: str, parts: Any, kind: types.Type) -> Any:
    """A value of this type, from the numbers and arrays that an extension made of it."""
    remaining = _parts_in(parts)

    def take(member: types.Type) -> Any:
        if isinstance(member, types.BaseTuple):
            return _tuple_like(member, [take(each) for each in member])
        if fields := fields_of(member):
            return StructArgument([_named_tuple(tuple(fields))(*map(take, fields.values()))], member)
        part = next(remaining, remaining)
        if part is remaining or not _fits(type_of(part), member):
            raise misfit()
        return converted(name, part, member)

    def misfit() -> ArgumentTypeError:
        wanted = ", ".join(map(str, fields_of(kind).values())) or kind
        return ArgumentTypeError(
            f"an extension turns {name} into {type_of(parts)}, and the kernel takes it as {wanted}; "
            "make prepare_args return one value for each member of the type's data model"
        )

    whole = take(kind)
    if next(remaining, remaining) is not remaining:
        raise misfit()
    return whole


def _parts_in(argument: Any) -> Iterator[Any]:
    if is_branch(argument) and not isinstance(argument, Typed):
        for member in argument:
            yield from _parts_in(member)
    else:
        yield argument


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Fields", fields, rename=True)


def _tuple_like(kind: types.BaseTuple, members: list[Any]) -> tuple[Any, ...]:
    return kind.instance_class._make(members) if isinstance(kind, types.BaseNamedTuple) else tuple(members)


def _pointer(name: str, argument: Any, declared: types.Type) -> PointerArgument:
    if isinstance(argument, Buffer):
        return PointerArgument(
            [argument._replace(shape=(argument.size,), strides=(argument.dtype.itemsize,))], declared
        )
    if argument < 0:
        raise ArgumentError(f"{name} is {argument}, which is no address; pass an array, or its address")
    return PointerArgument([np.uint64(argument)], declared)


def _wanted_for(actual: types.Type, declared: types.Type) -> types.Type:
    """`declared`, with `actual` in place of each pointer that it can stand for."""
    if isinstance(declared, POINTERS):
        is_dense = isinstance(actual, types.Array) and actual.layout != "A"
        is_array_of_it = is_dense and getattr(declared, "dtype", actual.dtype) == actual.dtype
        return actual if is_array_of_it or isinstance(actual, types.Integer) else declared
    if (
        isinstance(declared, types.BaseTuple)
        and isinstance(actual, types.BaseTuple)
        and len(actual) == len(declared)
    ):
        members = list(map(_wanted_for, actual, declared))
        return types.BaseTuple.from_types(members, getattr(declared, "instance_class", None))
    return declared


def _fits(actual: types.Type, declared: types.Type) -> bool:
    return cuda_target.typing_context.can_convert(actual, _wanted_for(actual, declared)) is not None


def _misfits(given: dict[str, types.Type], signature: Signature) -> list[str]:
    if len(signature) != len(given):
        return [f"one has {len(signature)} types, so give it one for each of {', '.join(given)}"]
    return [
        f"{name} is {_in_words(actual)}, so pass {_in_words(declared)} or change the signature"
        for (name, actual), declared in zip(given.items(), signature, strict=True)
        if not _fits(actual, declared)
    ]


def _in_words(kind: types.Type) -> str:
    if isinstance(kind, types.CPointer):
        return f"an address, or a contiguous array of {kind.dtype},"
    if not isinstance(kind, types.Array):
        return str(kind)
    order = {"C": "C-contiguous", "F": "Fortran-contiguous", "A": "strided"}[kind.layout]
    return f"a {'' if kind.mutable else 'read-only '}{order} {kind.ndim}-d array of {kind.dtype}"
