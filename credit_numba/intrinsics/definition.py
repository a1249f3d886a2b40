"""The decorators that make one Python function both a GPU instruction and its CPU meaning."""

import functools
import inspect
import re
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.core.callconv import CUDACallConv, create_error_model
from numba.cuda.core.errors import TypingError
from numba.cuda.descriptor import cuda_target
from numba.cuda.typing.templates import make_intrinsic_template

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.declared import with_declared_types
from credit_numba.intrinsics.emitter import I32, Emitter, emitting
from credit_numba.intrinsics.help_text import with_signature
from credit_numba.intrinsics.pickling import Picklable

Function = Callable[..., Any]


class Intrinsic(Picklable):
    """Callable from a Numba kernel, from a macro, and in the simulator.

    `emit(code, *arguments)` is the GPU side; it sees literal arguments as Python constants.
    """

    def __init__(self, meaning: Function, emit: Function, returns_nothing: bool = False) -> None:
        self.meaning = meaning
        self.emit = emit
        self._returns_nothing = returns_nothing
        self.__name__ = getattr(meaning, "__name__", "intrinsic")
        self.__wrapped__ = meaning
        # Its `repr` stays short, since Numba names the intrinsic's type after it.
        self.__doc__ = meaning.__doc__ and with_signature(self, meaning.__doc__)

    def __repr__(self) -> str:
        return f"<intrinsic {self.__name__}>"

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        code = emitting.get()
        if code is None:
            return self.meaning(*arguments, **keywords)
        code.locate(sys._getframe(1))
        return self.emit(code, *arguments, **keywords)

    def __getstate__(self) -> dict[str, Any]:
        return {"meaning": self.meaning, "emit": self.emit, "returns_nothing": self._returns_nothing}

    def __deepcopy__(self, memo: Any) -> "Intrinsic":
        return self  # Numba copies its IR, and with it every global

    @functools.cached_property
    def _numba_type_(self) -> types.Function:
        parameters = inspect.signature(self.meaning)

        def definition(typing_context: Any, *argument_types: Any, **keyword_types: Any) -> Any:
            try:
                given = parameters.bind(*argument_types, **keyword_types).arguments
            except TypeError as error:
                raise TypingError(f"{self.__name__}(): {error}") from None
            folded = [given.get(name, types.Omitted(p.default)) for name, p in parameters.parameters.items()]
            return self._result_type(folded)(*folded), self._lower

        context_parameter = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_ONLY)
        definition.__signature__ = parameters.replace(  # type: ignore[attr-defined]
            parameters=[context_parameter, *parameters.parameters.values()]
        )
        definition.__qualname__ = self.__name__
        template = make_intrinsic_template(
            self, definition, self.__name__, prefer_literal=True, kwargs={"target": "cuda"}
        )
        return types.Function(template)

    def _lower(self, context: Any, builder: ir.IRBuilder, signature: Any, operands: Any) -> ir.Value:
        return self._expand(Emitter(context, builder, is_final=True), signature.args, operands).llvm

    def _expand(self, code: Emitter, argument_types: Any, operands: Any) -> Any:
        token, place = emitting.set(code), code.builder.debug_metadata
        try:
            return code.value(self.emit(code, *map(code.wrap, argument_types, operands)))
        finally:
            emitting.reset(token)
            code.builder.debug_metadata = place

    def _result_type(self, argument_types: list[types.Type]) -> types.Type:
        """Emit into a module that is thrown away, so that no intrinsic needs a typing rule of its own."""
        if self._returns_nothing:
            return types.none
        convention = CUDACallConv(cuda_target.target_context)
        context = cuda_target.target_context.subtarget(
            error_model=create_error_model("numpy", convention), fndesc=SimpleNamespace(call_conv=convention)
        )
        function = ir.Function(context.create_module("typing"), ir.FunctionType(I32, []), "typing")
        code = Emitter(context, ir.IRBuilder(function.append_basic_block()))
        operands = [context.get_constant_undef(argument) for argument in argument_types]
        with context.push_code_library(context.codegen().create_library("typing")):
            return self._expand(code, argument_types, operands).type


def lowered_by(emit: Function) -> Callable[[Function], Intrinsic]:
    """For an instruction whose PTX depends on its arguments' types or constant values."""
    return lambda meaning: Intrinsic(meaning, emit)


def macro(body: Function, returns_nothing: bool = False) -> Intrinsic:
    """Run `body` at compile time, and keep only the intrinsics and device functions that it calls.

    Its Python loops over operands and lanes are thus unrolled without passing through Numba's type
    inference, which is most of the cost of compiling. The simulator runs the body as it stands.
    """
    return Intrinsic(body, lambda code, *arguments, **keywords: body(*arguments, **keywords), returns_nothing)


def intrinsic(
    signature: Any, ptx: str, *, pure: bool = False, convergent: bool = False
) -> Callable[[Function], Intrinsic]:
    """Define an instruction: `ptx` runs on the GPU, and the decorated function in the simulator.

    `signature` is Numba's, such as `float32(float32, uint32)`. In `ptx`, `$0`, `$1`... are the results and
    then the arguments. An array is passed as the generic 64-bit address of its first element.
    `pure` lets the compiler move, merge and drop the instruction; `convergent` is for one that threads
    must reach together.
    """
    if not hasattr(signature, "return_type"):
        raise ArgumentTypeError(f"signature must be Numba's, such as float32(float32), not {signature!r}")
    result = signature.return_type
    returns = (
        () if result == types.none else tuple(result) if isinstance(result, types.BaseTuple) else (result,)
    )
    operand_count = len(returns) + len(signature.args)
    if any(int(number) >= operand_count for number in re.findall(r"\$(\d+)", ptx)):
        raise ArgumentError(f"ptx names an operand past ${operand_count - 1}, the last that {signature} has")

    def emit(code: Emitter, *arguments: Any) -> Any:
        operands = [
            code.address(argument) if isinstance(wanted, types.Array) else code.value(argument, wanted).llvm
            for argument, wanted in zip(arguments, signature.args, strict=True)
        ]
        return code.asm(ptx, operands, returns, pure=pure, convergent=convergent)

    def define(meaning: Function) -> Intrinsic:
        if (taken := len(inspect.signature(meaning).parameters)) != len(signature.args):
            raise ArgumentError(
                f"signature has {len(signature.args)} arguments, but {meaning.__name__} takes {taken}"
            )
        defined = Intrinsic(with_declared_types(meaning, signature), emit)
        defined.__doc__ = with_signature(defined, meaning.__doc__)
        return defined

    return define
