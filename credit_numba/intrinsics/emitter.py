"""Turns calls made at compile time into LLVM IR, inside the function that Numba is lowering."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import Any

import ml_dtypes
import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.core.errors import TypingError
from numba.cuda.cudadrv.nvvm import ADDRSPACE_SHARED
from numba.cuda.np.numpy_support import as_dtype, from_dtype

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_REGISTER_CLASSES = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}

emitting: ContextVar[Emitter | None] = ContextVar("emitting", default=None)


def numba_type(dtype: Any) -> types.Type:
    return dtype if isinstance(dtype, types.Type) else from_dtype(np.dtype(dtype))


def dtype_of(kind: types.Type) -> np.dtype:
    return np.dtype(ml_dtypes.bfloat16) if kind == numba_type(ml_dtypes.bfloat16) else as_dtype(kind)


def _operator(function: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: Value, *others: Any) -> Any:
        return self.code.call(function, *((*others, self) if reflected else (self, *others)))

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A run-time value while its kernel compiles. Operators mean what they mean in Numba."""

    code: Emitter
    type: types.Type
    llvm: ir.Value

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, reflected=True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, reflected=True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, reflected=True)
    __mod__, __truediv__ = _operator(operator.mod), _operator(operator.truediv)
    __neg__ = _operator(operator.neg)
    __and__, __rand__ = _operator(operator.and_), _operator(operator.and_, reflected=True)
    __or__, __xor__, __rshift__ = map(_operator, (operator.or_, operator.xor, operator.rshift))
    __lshift__, __rlshift__ = _operator(operator.lshift), _operator(operator.lshift, reflected=True)
    __lt__, __gt__, __le__, __ge__ = map(_operator, (operator.lt, operator.gt, operator.le, operator.ge))
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to these
    __getitem__, __setitem__ = _operator(operator.getitem), _operator(operator.setitem)

    def __floordiv__(self, divisor: Any) -> Any:
        # LLVM keeps Numba's rounding fix-ups, though a shift already rounds down.
        if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
            return self.code.call(operator.rshift, self, divisor.bit_length() - 1)
        return self.code.call(operator.floordiv, self, divisor)

    def __call__(self, *arguments: Any) -> Any:
        return self.code.call(self, *arguments)

    def __bool__(self) -> bool:
        raise TypingError("a macro cannot branch on a run-time value; use control.when")


class _Named(tuple[Any, ...]):
    """A named tuple's members. It keeps its type when a macro passes it on."""

    whole: Value


class Emitter:
    """Python constants stay constants, and tuples stay Python tuples, until an instruction needs them."""

    def __init__(self, context: Any, builder: ir.IRBuilder, is_final: bool = False) -> None:
        self.context = context
        # While it infers types, Numba answers an error by trying again with the constants as variables.
        self.is_final = is_final
        self.builder = builder
        self._call_site = builder.debug_metadata

    def locate(self, frame: FrameType) -> None:
        """Give what follows its line in a macro, in place of the line that calls the macro."""
        if self._call_site is None or frame.f_globals.get("__package__") == __package__:
            return
        add, (folder, name) = self.builder.module.add_debug_info, os.path.split(frame.f_code.co_filename)
        file, function = (
            add("DIFile", {"directory": folder, "filename": name}),
            dict(self._call_site.operands)["scope"],
        )
        scope = add("DILexicalBlockFile", {"scope": function, "file": file, "discriminator": 0})
        self.builder.debug_metadata = add("DILocation", {"line": frame.f_lineno, "column": 1, "scope": scope})

    def wrap(self, value_type: types.Type, llvm: ir.Value) -> Any:
        if isinstance(value_type, types.BaseTuple):
            members = tuple(
                self.wrap(member, self.builder.extract_value(llvm, position))
                for position, member in enumerate(value_type)
            )
            if isinstance(value_type, types.BaseNamedTuple):
                members = _Named(members)
                members.whole = Value(self, value_type, llvm)
            return members
        if isinstance(value_type, types.IntegerLiteral | types.StringLiteral | types.BooleanLiteral):
            return value_type.literal_value
        if isinstance(value_type, types.Omitted):
            return value_type.value
        return None if value_type == types.none else Value(self, value_type, llvm)

    def value(self, item: Any, dtype: Any = None) -> Value:
        """`item` as one run-time value, cast to `dtype` by Numba's rules if that is given."""
        if isinstance(item, Value):
            result = item
        elif isinstance(item, _Named):
            result = item.whole
        elif isinstance(item, tuple):
            members = [self.value(member) for member in item]
            packed = types.BaseTuple.from_types([member.type for member in members])
            llvm = self.context.make_tuple(self.builder, packed, [member.llvm for member in members])
            result = Value(self, packed, llvm)
        elif item is None or callable(item):
            opaque = self.context.typing_context.resolve_value_type(item)
            result = Value(self, opaque, self.context.get_dummy_value())
        else:
            scalar = np.asarray(item)
            scalar_type = numba_type(scalar.dtype)
            result = Value(self, scalar_type, self.llvm_type(scalar_type)(scalar.item()))
        if dtype is None or result.type == (target := numba_type(dtype)):
            return result
        return Value(self, target, self.context.cast(self.builder, result.llvm, result.type, target))

    def llvm_type(self, dtype: Any) -> ir.Type:
        return self.context.get_value_type(numba_type(dtype))

    def bits(self, dtype: Any) -> int:
        return 8 * self.context.get_abi_sizeof(self.context.get_data_type(numba_type(dtype)))

    def call(self, function: Any, *arguments: Any) -> Any:
        """Call anything that a Numba kernel can call."""
        function_type = self.value(function).type
        values = [self.value(argument) for argument in arguments]
        argument_types = tuple(value.type for value in values)
        signature = self.context.typing_context.resolve_function_type(function_type, argument_types, {})
        if signature is None:
            raise TypingError(f"{function_type} cannot take {argument_types}")
        operands = [
            self.value(value, wanted).llvm for value, wanted in zip(values, signature.args, strict=True)
        ]
        result = self.context.get_function(function_type, signature)(self.builder, operands)
        return self.wrap(signature.return_type, result)

    def asm(
        self,
        text: str,
        operands: Sequence[ir.Value] = (),
        returns: Sequence[Any] = (),
        *,
        pure: bool = False,
        convergent: bool = False,
    ) -> Any:
        """Inline PTX, with `$0`... the results and then the operands. It returns None, a value or a tuple."""
        results = [self.llvm_type(dtype) for dtype in returns]
        constraints = [f"={_register_class(result)}" for result in results]
        constraints += [_register_class(operand.type) for operand in operands]
        constraints += [] if pure else ["~{memory}"]
        packed = (
            ir.LiteralStructType(results) if len(results) > 1 else results[0] if results else ir.VoidType()
        )
        function_type = ir.FunctionType(packed, [operand.type for operand in operands])
        instruction = ir.InlineAsm(function_type, text.replace('"', r"\22"), ",".join(constraints), not pure)
        attributes = ["nounwind"] + ["readnone"] * pure + ["convergent"] * convergent
        call = self.builder.call(instruction, operands, attrs=attributes)
        if len(returns) > 1:
            return tuple(
                Value(self, numba_type(dtype), self.builder.extract_value(call, position))
                for position, dtype in enumerate(returns)
            )
        return Value(self, numba_type(returns[0]), call) if returns else None

    def external(self, name: str, result: Any, *operands: ir.Value) -> Value:
        """Call libdevice, or an LLVM intrinsic."""
        function_type = ir.FunctionType(self.llvm_type(result), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return Value(self, numba_type(result), self.builder.call(function, operands))

    def branch(self, condition: Any, taken: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Emit both sides. Their results are cast to the type of the first."""
        with self.builder.if_else(self.value(condition, types.boolean).llvm) as (first_side, second_side):
            with first_side:
                first, first_block = self.value(taken()), self.builder.block
            with second_side:
                second, second_block = self.value(otherwise(), first.type), self.builder.block
        merged = self.builder.phi(first.llvm.type)
        merged.add_incoming(first.llvm, first_block)
        merged.add_incoming(second.llvm, second_block)
        return self.wrap(first.type, merged)

    def from_arch(self, number: int, modern: Callable[[], Any], portable: Callable[[], Any]) -> Any:
        """NVVM makes the choice, because Numba reuses one device function's IR for every architecture."""
        query = self.context.insert_string_const_addrspace(self.builder, "__CUDA_ARCH")
        return self.branch(
            self.external("__nvvm_reflect", types.int32, query) > 10 * number - 1, modern, portable
        )

    def array(self, array: Any) -> Any:
        """An array's fields: data, shape, strides, nitems."""
        if not isinstance(array, Value) or not isinstance(array.type, types.Array):
            raise TypingError(f"expected an array, not {self.value(array).type}")
        return self.context.make_array(array.type)(self.context, self.builder, array.llvm)

    def pointer(self, array: Value, index: Any = None, wraparound: bool = True) -> ir.Value:
        """The generic address of an element. With `wraparound`, negative indices count from the end."""
        fields = self.array(array)
        if index is None:
            return fields.data
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) != array.type.ndim:
            raise TypingError(f"a {array.type.ndim}-D array needs as many indices, not {len(indices)}")
        positions = [self.value(position, types.int64).llvm for position in indices]
        return cgutils.get_item_pointer(self.context, self.builder, array.type, fields, positions, wraparound)

    def address(self, array: Value, index: Any = None) -> ir.Value:
        return self.builder.ptrtoint(self.pointer(array, index), I64)

    def shared_address(self, array: Value, index: Any = None, wraparound: bool = True) -> ir.Value:
        generic = self.builder.bitcast(self.pointer(array, index, wraparound), I8.as_pointer())
        return self.builder.ptrtoint(
            self.builder.addrspacecast(generic, I8.as_pointer(ADDRSPACE_SHARED)), I32
        )

    def u32(self, item: Any) -> ir.Value:
        return self.value(item, types.uint32).llvm


def _register_class(llvm_type: ir.Type) -> str:
    try:
        return _REGISTER_CLASSES[str(llvm_type)]
    except KeyError:
        raise TypingError(f"PTX has no {llvm_type} register; use a type of 16, 32 or 64 bits") from None
