"""Everything that works around numba-cuda 0.30."""

import contextlib
import importlib
import os
import re
import sys
import urllib.parse
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import codegen, dispatcher
from numba.cuda.core import bytecode
from numba.cuda.core.callconv import CUDACallConv
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.debuginfo import CUDADIBuilder
from numba.cuda.target import CUDATargetContext

from credit_numba.errors import ArgumentTypeError
from credit_numba.kernel.bytecode import with_calls_merged

_SYNCHRONISES = re.compile(r"call .*(nvvm\.bar|\bbar(rier)?\.|\.sync\b)")
_FUNCTION_WITH_LINES = re.compile(r"(?m)^define .*!dbg (!\d+).*\n(?:.*\n)*?}$")
_CALL_WITH_NO_LINE = re.compile(r'(?m)^(?!.*!dbg)  (?:%\S+ = )?call [^@\n]*@"(?!llvm\.).*$')

if hasattr(os, "register_at_fork"):
    # A child forked during another thread's compilation would keep the lock and the patches for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def load_array_support() -> None:
    """Numba overloads `np.row_stack`, which NumPy 2.5 removed. Lend it the name while it loads."""
    if hasattr(np, "row_stack"):
        return
    vars(np)["row_stack"] = lambda tup: np.vstack(tup)
    try:
        importlib.import_module("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]


@contextlib.contextmanager
def compiling_for(capability: tuple[Any, ...]) -> Iterator[None]:
    """Numba asks the current GPU what to compile for, and there may be none, or the wrong one."""
    device = SimpleNamespace(compute_capability=capability[:2])
    with (
        global_compiler_lock,
        replaced(dispatcher, "get_current_device", lambda: device),
        replaced(codegen.CUDACodeLibrary, "_ensure_cc", lambda library, cc: cc or capability),
    ):
        yield


def naming_plainly(function: Any, argument_types: tuple[Any, ...]) -> contextlib.AbstractContextManager[None]:
    """A profiler then shows `credit::name`, in place of hundreds of characters of tags and types."""
    mangle, name = CUDACallConv.mangler, re.sub(r"\W", "", function.__name__, flags=re.ASCII) or "kernel"

    def mangler(convention: Any, qualified: str, given: Any, **tags: Any) -> str:
        if qualified == f"{function.__module__}.{function.__qualname__}" and tuple(given) == argument_types:
            return f"_ZN6credit{len(name)}{name}Ev"
        return mangle(convention, qualified, given, **tags)

    return replaced(CUDACallConv, "mangler", mangler)


def keeping_line_information_out_of_subroutines() -> contextlib.AbstractContextManager[None]:
    """Numba shares those with its own kernels, which would then fail to link with other code."""
    compile_subroutine = CUDATargetContext._compile_subroutine_no_cache

    def compile_without(
        context: Any, builder: Any, impl: Any, sig: Any, locals: Any = None, flags: Any = None
    ) -> Any:
        flags = (flags or ConfigStack().top()).copy()
        if flags.dbg_directives_only:
            flags.debuginfo = flags.dbg_directives_only = False
            context = context.subtarget(enable_debuginfo=False)
        return compile_subroutine(context, builder, impl, sig, locals, flags)

    return replaced(CUDATargetContext, "_compile_subroutine_no_cache", compile_without)


@contextlib.contextmanager
def merging_copied_calls() -> Iterator[None]:
    """Numba makes a barrier of each copy that Python has made of a call, in a kernel or any helper."""
    code_of, template_of = bytecode.get_code_object, dispatcher.CUDADispatcher.get_call_template

    def merged_code_of(function: Any) -> Any:
        return (code := code_of(function)) and with_calls_merged(code)

    def checked_template_of(helper: Any, *arguments: Any) -> Any:
        for result in helper.overloads.values():
            code = result.type_annotation.func_id.code
            if with_calls_merged(code) is not code and _SYNCHRONISES.search(result.library.get_llvm_str()):
                raise ArgumentTypeError(
                    f"Numba has already compiled {helper.__name__}, which synchronises threads, with two "
                    "copies of one call, and that can hang a GPU; decorate it with credit.jit(device=True)"
                )
        return template_of(helper, *arguments)

    with (
        replaced(bytecode, "get_code_object", merged_code_of),
        replaced(dispatcher.CUDADispatcher, "get_call_template", checked_template_of),
    ):
        yield


@contextlib.contextmanager
def explaining_recursion(function: Any) -> Iterator[None]:
    try:
        yield
    except AttributeError as error:
        if error.name != "insert_unresolved_ref":
            raise
        raise ArgumentTypeError(
            f"{function.__name__} reaches a function that calls itself with other types, or "
            "through another, which Numba cannot compile; give it a signature, and make the call direct"
        ) from error


def quoting_file_names() -> contextlib.AbstractContextManager[None]:
    """Line information puts paths in PTX, whose strings cannot hold every character."""
    add = ir.Module.add_debug_info

    def quoted(path: str) -> str:
        return re.sub(
            r'["\x00-\x1f\ud800-\udfff]', lambda found: urllib.parse.quote(os.fsencode(found[0])), path
        )

    def add_quoted(module: Any, kind: str, operands: dict[str, Any], *rest: Any, **keywords: Any) -> Any:
        if kind == "DIFile":
            operands = {name: quoted(path) for name, path in operands.items()}
        return add(module, kind, operands, *rest, **keywords)

    return replaced(ir.Module, "add_debug_info", add_quoted)


def leaving_types_out_of_line_information() -> contextlib.AbstractContextManager[None]:
    """Line information has no use for the arguments' types, and Numba fails to describe some of them."""
    describe = CUDADIBuilder._di_subroutine_type

    def describe_for_debuggers(builder: Any, line: int, function: Any, arguments: dict[str, Any]) -> Any:
        return describe(builder, line, function, {} if ConfigStack().top().dbg_directives_only else arguments)

    return replaced(CUDADIBuilder, "_di_subroutine_type", describe_for_debuggers)


def let_line_information_link(library: Any) -> None:
    """Link-time optimisation refuses two things in what Numba writes.

    Modules may not disagree on what a clash of the version flag would mean. And a call that it inlines, such
    as one that counts an array's references, must have a line.
    """
    flag = '!"Debug Info Version"'

    def with_lines(function: re.Match[str]) -> str:
        return _CALL_WITH_NO_LINE.sub(rf"\g<0>, !dbg !DILocation(line: 0, scope: {function[1]})", function[0])

    library._llvm_strs = [
        _FUNCTION_WITH_LINES.sub(with_lines, text.replace(f"i32 2, {flag}", f"i32 1, {flag}"))
        for text in library.llvm_strs
    ]


def module_callbacks(library: Any) -> tuple[list[Any], list[Any]]:
    """What its linked code asks to have called once it is loaded, and once it is dropped.

    Numba's own callback for float16 only warns of a missing linker, and would keep kernels out of the cache.
    """
    warning = getattr(sys.modules.get("numba.cuda._internal.cuda_fp16"), "lto_warning_callback", None)
    setups = [each for each in library._setup_functions if each is not warning]
    return setups, library._teardown_functions


def links_files(library: Any) -> bool:
    return bool(library._linking_files)


def optimise_across_linked_files(library: Any) -> None:
    """Numba's half-precision operators are linked in, and stay slow calls without link-time optimisation.

    It costs compile time, so kernels that link nothing go without.
    """
    library._lto = links_files(library)
