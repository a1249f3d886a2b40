"""Numba's typed IR of a kernel and of what it calls, for the simulator. It needs no GPU and no toolkit.

Numba compiles as far as LLVM IR, and not only to types. It rejects some code only while lowering, and its
caches of helpers then hold nothing that a later compilation for a GPU could not use.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda import pathfinder
from numba.cuda import compiler, types, utils
from numba.cuda.core import sigutils
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm
from numba.cuda.descriptor import cuda_target
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.np import numpy_support
from numba.cuda.target import CUDATargetContext
from numba.cuda.typing import npydecl

from credit_numba.gpu import workarounds
from credit_numba.gpu.abi import type_of
from credit_numba.gpu.fingerprint import watching_helpers
from credit_numba.kernel.backend import Source

_CAPABILITY = (9, 0)  # LLVM IR does not depend on it
_IR_VERSION = (2, 0, 3, 1)
_is_compiling = ContextVar("is_compiling", default=False)


class TypedFunction:
    """A Python function, compiled for one set of argument types."""

    def __init__(self, annotation: Any, signature: Any, context: Any) -> None:
        self.function = annotation.func_id.func
        self.blocks = annotation.blocks
        self.types = annotation.typemap  # by the name of a variable
        self.signatures = annotation.calltypes  # by the statement or expression
        self.argument_types, self.return_type = signature.args, signature.return_type
        self.checks_division = context.error_model.raise_on_fp_zero_division  # under `debug=True`
        self.is_fastmath = bool(context.fastmath)
        self.translation: Any = None  # the simulator's


def typed_function(compiled: Any) -> TypedFunction:
    """Of what Numba keeps for a kernel or for a device function."""
    annotation = getattr(compiled, "type_annotation", None) or compiled._type_annotation
    if not hasattr(annotation, "credit_function"):
        annotation.credit_function = TypedFunction(annotation, compiled.signature, compiled.target_context)
    return annotation.credit_function


@functools.cache
def _has_nvvm() -> bool:
    try:
        pathfinder.load_nvidia_dynamic_lib("nvvm")
    except pathfinder.DynamicLibNotFoundError:
        return False
    return True


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Lets Numba make LLVM IR on any machine. It asks NVVM only for two constants."""
    with global_compiler_lock:
        if _is_compiling.get():
            yield
            return
        token = _is_compiling.set(True)
        try:
            with _patched():
                yield
        finally:
            _is_compiling.reset(token)


@contextlib.contextmanager
def _patched() -> Iterator[None]:
    constants = SimpleNamespace(data_layout=nvvm._datalayout, get_ir_version=lambda: _IR_VERSION)
    with (
        workarounds.compiling_for((*_CAPABILITY, "")),
        contextlib.nullcontext() if _has_nvvm() else workarounds.replaced(nvvm, "NVVM", lambda: constants),
        workarounds.keeping_line_information_out_of_subroutines(),
        workarounds.leaving_types_out_of_line_information(),
        workarounds.merging_copied_calls(),
        workarounds.quoting_file_names(),
        utils.numba_target_override(),
    ):
        yield


def compile_to_llvm(function: Any, argument_types: Sequence[Any], result: Any, options: Any) -> Any:
    debug, fastmath = bool(options.get("debug")), bool(options.get("fastmath"))
    with compiling(), workarounds.explaining_recursion(function):
        return compiler.compile_cuda(
            function, result, tuple(argument_types), debug=debug, fastmath=fastmath, cc=_CAPABILITY
        )


def typed_kernel(source: Source, arguments: tuple[Any, ...]) -> TypedFunction:
    """It keeps the values that its globals had at first, as the kernel on a GPU does."""
    given = tuple(map(type_of, arguments))
    if given not in source.typed:
        compiled = next((each.kernel for key, each in list(source.compiled.items()) if key[0] == given), None)
        if compiled is None:
            with watching_helpers(source.function):
                compiled = compile_to_llvm(source.function, given, types.void, source.options)
        source.typed.setdefault(given, typed_function(compiled))
    return source.typed[given]


def type_of_constant(value: Any) -> types.Type:
    with compiling():
        cuda_target.target_context.refresh()
        return cuda_target.typing_context.resolve_value_type(value)


def has_overload(function: Any) -> bool:
    try:
        type_of_constant(function)
    except ValueError:
        return False
    return True


def resolve_call(function: Any, argument_types: tuple[Any, ...]) -> TypedFunction | None:
    """What a kernel runs when it calls `function` on arguments of these types."""
    with compiling(), watching_helpers(function):
        kind = type_of_constant(function)
        signature = cuda_target.typing_context.resolve_function_type(kind, argument_types, {})
        return signature and callee(kind, signature)


def callee(kind: types.Type, signature: Any) -> TypedFunction | None:
    """What a typed call runs, if that is written in Python: a device function or an `@overload`."""
    if isinstance(kind, types.RecursiveCall):
        kind = kind.dispatcher_type
    if isinstance(kind, types.Dispatcher):
        return typed_function(kind.dispatcher.overloads[tuple(signature.args)])
    if isinstance(kind, types.BoundFunction) and (overload := method_overload(kind)):
        return callee(type_of_constant(overload), signature.as_function())
    for template in getattr(kind, "templates", ()):
        is_chosen = signature.args in getattr(template, "_compiled_overloads", ())
        if is_chosen and (found := _implementation(template, signature)):
            return found
    return None


def _implementation(template: Any, signature: Any) -> TypedFunction | None:
    for dispatcher, _ in list(template._impl_cache.values()):
        if isinstance(dispatcher, CUDADispatcher) and signature.args in dispatcher.overloads:
            return typed_function(dispatcher.overloads[signature.args])
    # Numba does not keep an implementation that came with its own signature.
    if not isinstance(returned := template._overload_func(*signature.args), tuple):
        return None
    arguments, result = sigutils.normalize_signature(signature)
    return typed_function(compile_to_llvm(returned[1], arguments, result, template._jit_options))


@functools.cache
def lowering(
    function: Any, argument_types: tuple[types.Type, ...], is_debug: bool, is_fastmath: bool
) -> TypedFunction:
    """The Python that Numba compiles for a builtin of one or two numbers, such as `pow` or `cmath.sqrt`."""
    compile_subroutine, compiled = CUDATargetContext.compile_subroutine, []

    def recording(*arguments: Any, **keywords: Any) -> Any:
        compiled.append(compile_subroutine(*arguments, **keywords))
        return compiled[-1]

    def unary(a: Any) -> Any:
        return function(a)

    def binary(a: Any, b: Any) -> Any:
        return function(a, b)

    caller = unary if len(argument_types) == 1 else binary
    with compiling(), workarounds.replaced(CUDATargetContext, "compile_subroutine", recording):
        compile_to_llvm(caller, argument_types, None, {"debug": is_debug, "fastmath": is_fastmath})
    return typed_function(compiled[-1])  # those that it calls finish before it does


def method_overload(kind: types.BoundFunction) -> Any:
    """The function under `@overload_method`, if that made the method."""
    return getattr(kind.template, "_overload_func", None)


def operator_callee(operation: Any, signature: Any) -> TypedFunction | None:
    return callee(type_of_constant(operation), signature)


def attribute_callee(owner: types.Type, name: str) -> TypedFunction | None:
    """The implementation under `@overload_attribute`, if that made the attribute."""
    with compiling(), watching_helpers(None):  # the search compiles the overload again
        found = cuda_target.typing_context.find_matching_getattr_template(owner, name)
    overload = found and getattr(found["template"], "_overload_func", None)
    return resolve_call(overload, (owner,)) if overload else None


def ufunc_of(operation: Any) -> Any:
    """What an operator applies to arrays."""
    operators = npydecl.NumpyRulesArrayOperator._op_map | npydecl.NumpyRulesUnaryArrayOperator._op_map
    return getattr(np, operators[operation])


def ufunc_loop(ufunc: Any, argument_types: Sequence[types.Type]) -> str | None:
    """The types that Numba computes in, such as "ff->f". Dates keep NumPy's own choice, with their units."""
    elements = [
        types.unliteral(each.dtype if isinstance(each, types.Array) else each) for each in argument_types
    ]
    loop = numpy_support.ufunc_find_matching_loop(ufunc, elements)
    return None if loop is None or "m" in loop.ufunc_sig.lower() else loop.ufunc_sig


def common_type(first: types.Type, second: types.Type) -> types.Type:
    return cuda_target.typing_context.unify_types(first, second)
