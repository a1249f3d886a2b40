"""The IR's expressions as Python text."""

import cmath
import inspect
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import types

from credit_numba.errors import CreditError
from credit_numba.gpu import inference
from credit_numba.gpu.inference import TypedFunction
from credit_numba.intrinsics.definition import Intrinsic
from credit_numba.intrinsics.emitter import dtype_of, numba_type
from credit_numba.location import is_in_package
from credit_numba.sim.language import numpy_calls, ufuncs
from credit_numba.sim.language.binding import REPLACEMENTS, Binder, Unsupported, is_users_function
from credit_numba.sim.language.scalars import cast_to
from credit_numba.sim.memory import elements
from credit_numba.sim.memory.arguments import Pointer
from credit_numba.sim.memory.arrays import SimArray, constant_array
from credit_numba.sim.translation.numbers import slice_member
from credit_numba.sim.translation.operators import IN_PLACE, Operators, is_lowered_to_python
from credit_numba.sim.translation.values import NUMBERS, Unassigned, converted, from_source, to_source
from credit_numba.sim.translation.variables import Variables
from credit_numba.sim.translation.writer import Operand, Writer

THREADS_OWN = {
    **{"threadIdx": "thread_index", "blockIdx": "block_index", "laneid": "lane"},
    **{"blockDim": "block_shape", "gridDim": "grid_shape"},
}
ARRAYS_OWN = {"shape", "strides", "size", "ndim", "itemsize", "nbytes"}
# Numba's overloads of these answer from types, which a value no longer has, or have their own special values.
AS_NUMBA_WROTE = (
    *(isinstance, hasattr),
    *(cmath.sinh, cmath.cosh, cmath.tanh, cmath.acosh, cmath.log10, cmath.phase, cmath.polar, cmath.rect),
)
EXHAUSTED = Unassigned("the loop's variable")


def is_users(typed: TypedFunction | None) -> bool:
    if typed is None or is_in_package(typed.function.__code__):
        return False
    return not (typed.function.__module__ or "").startswith("numba.")


def frozen(value: Any, kind: types.Type, name: str) -> Any:
    """A global's value as the compiler takes it: an array is copied into the kernel."""
    if isinstance(value, SimArray):
        return constant_array(value.data.copy(order="K"), name)
    if isinstance(kind, types.Array):
        raise CreditError(
            f"the simulator cannot check {name}, a device array that a kernel takes from a global or a "
            "closure; pass it as an argument"
        )
    if isinstance(kind, types.BaseTuple):
        members = [frozen(each, member, name) for each, member in zip(value, kind, strict=True)]
        return value._make(members) if hasattr(value, "_make") else tuple(members)
    return converted(from_source(kind), value)


class Expressions:
    """A method for each kind of expression. It is given the type of the variable that takes the result."""

    def __init__(
        self,
        typed: TypedFunction,
        writer: Writer,
        variables: Variables,
        binder: Binder,
        translate: Callable[[TypedFunction], Any],
    ) -> None:
        self._typed, self._writer, self._binder, self._translate = typed, writer, binder, translate
        self._operand, self._members = variables.operand, variables.members
        self._operators = Operators(writer, typed)
        self.thread = writer.variable("$thread")
        self.records, self.sites = writer.variable("$records"), 0

    def constant(self, value: Any, kind: types.Type, name: str) -> str:
        return self._writer.constant(frozen(self._binder.translate(value, name), kind, name))

    def module_constant(self, expression: Any, kind: types.Type) -> str | None:
        """For a module's attribute, which Numba reads once."""
        owner = self._operand(expression.value).type
        if not isinstance(owner, types.Module) or (owner.pymod is cuda and expression.attr in THREADS_OWN):
            return None
        value = getattr(self._binder.translate(owner.pymod, owner.pymod.__name__), expression.attr)
        return self._writer.constant(frozen(value, kind, f"{owner.pymod.__name__}.{expression.attr}"))

    def evaluate(self, expression: Any, kind: types.Type, is_used: bool) -> Operand:
        if expression.op == "call":
            return self._call(expression, is_used)
        if (method := getattr(self, f"_{expression.op}", None)) is None:
            return Operand(self._writer.call(Unsupported(f"Numba's {expression.op}")), kind)
        return method(expression, kind)

    def _from_source(self, text: str, kind: types.Type) -> Operand:
        return Operand(self._writer.converted(from_source(kind), text), kind)

    def _to_source(self, operand: Operand) -> str:
        return self._writer.converted(to_source(operand.type), operand.text)

    def _lowering(self, function: Any, given: tuple[types.Type, ...]) -> TypedFunction:
        return inference.lowering(function, given, self._typed.checks_division, self._typed.is_fastmath)

    def _arithmetic(self, function: Any, operands: Sequence[Operand], signature: Any) -> Operand | None:
        if not is_lowered_to_python(function, signature):
            text = self._operators.apply(function, operands, signature)
            return Operand(text, signature.return_type) if text else None
        writer, given = self._writer, tuple(map(types.unliteral, signature.args))
        callee = self._lowering(function, given)
        operands = list(map(writer.cast, operands, given))
        if len(callee.argument_types) > len(operands):  # it takes the parts, and whether each is finite
            parts = [f"{operands[0].text}.{name}" for name in ("real", "imag")]
            texts = parts + [writer.call(math.isfinite, part) for part in parts]
            operands = list(map(self._from_source, texts, callee.argument_types))
        return writer.cast(self._call_typed(callee, operands, {}), signature.return_type)

    def operation(self, function: Any, operands: Sequence[Operand], signature: Any) -> Operand:
        if computed := self._arithmetic(function, operands, signature):
            return computed
        if overloaded := self.overloaded(function, operands, signature):
            return overloaded
        texts = list(map(self._to_source, map(self._writer.cast, operands, signature.args)))
        if isinstance(signature.return_type, types.Array):
            outputs = 1 if function in IN_PLACE else 0
            ufunc = inference.ufunc_of(IN_PLACE.get(function, function))
            return self._ufunc(ufunc, texts + texts[:outputs], signature.args, signature.return_type)
        return self._from_source(self._writer.call(function, *texts), signature.return_type)

    def _ufunc(self, ufunc: np.ufunc, texts: list[str], given: Sequence[Any], result: types.Type) -> Operand:
        loop = inference.ufunc_loop(ufunc, [*given[: ufunc.nin], result])
        formula = None
        if loop in ("F->F", "D->D") and ufunc in ufuncs.AS_IN_CMATH:
            dtype = np.dtype(loop[0])
            each = self._translate(self._lowering(ufuncs.AS_IN_CMATH[ufunc], (numba_type(dtype),)))
            formula = np.vectorize(lambda z: each(dtype.type(z)), [dtype])
        constants = map(self._writer.constant, (ufuncs.in_loop(ufunc, loop, formula), ufunc.nin))
        return self._from_source(self._writer.call(numpy_calls.ufunc, *constants, *texts), result)

    def overloaded(self, function: Any, operands: Sequence[Operand], signature: Any) -> Operand | None:
        callee = inference.operator_callee(function, signature)
        return self._call_typed(callee, operands, {}) if callee and is_users(callee) else None

    def _binop(self, expression: Any, _: types.Type) -> Operand:
        operands = self._operand(expression.lhs), self._operand(expression.rhs)
        is_new_value = expression.op == "inplace_binop" and not operands[0].type.mutable
        function = expression.immutable_fn if is_new_value else expression.fn
        return self.operation(function, operands, self._typed.signatures[expression])

    _inplace_binop = _binop

    def _unary(self, expression: Any, _: types.Type) -> Operand:
        return self.operation(
            expression.fn, [self._operand(expression.value)], self._typed.signatures[expression]
        )

    def _cast(self, expression: Any, kind: types.Type) -> Operand:
        return self._writer.copied(self._operand(expression.value), kind)

    def _build_tuple(self, expression: Any, kind: types.Type) -> Operand:
        members = map(self._writer.copied, map(self._operand, expression.items), kind)
        return Operand(f"({''.join(f'{each.text}, ' for each in members)})", kind)

    def _build_list(self, expression: Any, kind: types.Type) -> Operand:
        wanted = kind.types if isinstance(kind, types.LiteralList) else [kind.dtype] * len(expression.items)
        members = map(self._writer.copied, map(self._operand, expression.items), wanted)
        return Operand(f"[{', '.join(each.text for each in members)}]", kind)

    def _getiter(self, expression: Any, kind: types.Type) -> Operand:
        return Operand(self._writer.call(iter, self._operand(expression.value).text), kind)

    def _iternext(self, expression: Any, kind: types.Type) -> Operand:
        """The pair of an item and whether there is one is held as the item, or as `EXHAUSTED`."""
        iterator = self._operand(expression.value)
        item = self._writer.call(next, iterator.text, self._writer.constant(EXHAUSTED))
        if not isinstance(iterator.type, types.RangeIteratorType):
            item = self._from_source(item, kind.first_type).text
        return Operand(item, kind)

    def _pair_first(self, expression: Any, kind: types.Type) -> Operand:
        return Operand(self._operand(expression.value).text, kind)

    def _pair_second(self, expression: Any, kind: types.Type) -> Operand:
        return Operand(
            f"{self._operand(expression.value).text} is not {self._writer.constant(EXHAUSTED)}", kind
        )

    def _exhaust_iter(self, expression: Any, kind: types.Type) -> Operand:
        text, source = self._operand(expression.value)
        if isinstance(source, types.BaseTuple):
            return Operand(text, kind)
        return self._from_source(self._writer.call(_unpack, text, expression.count), kind)

    def _getattr(self, expression: Any, kind: types.Type) -> Operand:
        owner, name = self._operand(expression.value), expression.attr
        if isinstance(owner.type, types.Module):
            return Operand(f"{self.thread}.{THREADS_OWN[name]}", types.int32 if name == "laneid" else kind)
        if isinstance(owner.type, types.Optional):
            owner = self._writer.cast(owner, owner.type.type)
        text = f"{owner.text}.{name}"
        if isinstance(kind, types.BoundFunction):
            overload = inference.method_overload(kind)
            if overload and not overload.__module__.startswith(("numba.", "credit_numba.")):
                return Operand(owner.text, kind)
            return Operand(self._method(owner, name), kind)
        if isinstance(owner.type, types.SliceType):
            return Operand(self._writer.call(slice_member, owner.text, self._writer.constant(name)), kind)
        if isinstance(owner.type, types.BaseNamedTuple) and name in owner.type.fields:
            return Operand(text, owner.type[owner.type.fields.index(name)])
        if str(owner.type) == "Dim3":
            return Operand(text, types.int32)
        if isinstance(owner.type, types.Array) and name in ARRAYS_OWN:
            return Operand(text, types.intp if isinstance(kind, types.Number) else kind)
        if (callee := inference.attribute_callee(owner.type, name)) and is_users(callee):
            return self._call_typed(callee, [owner], {})
        return self._from_source(text, kind)

    def _method(self, owner: Operand, name: str) -> str:
        writer = self._writer
        if isinstance(owner.type, NUMBERS):
            return f"{writer.call(dtype_of(types.unliteral(owner.type)).type, owner.text)}.{name}"
        if isinstance(owner.type, types.Array) and not hasattr(SimArray, name):
            return writer.call(numpy_calls.method, owner.text, writer.constant(name))
        if owner.type == types.ffi and name == "from_buffer":
            return writer.constant(Pointer)
        return f"{owner.text}.{name}"

    def _getitem(self, expression: Any, _: types.Type) -> Operand:
        return self._item(expression, self._operand(expression.index))

    def _typed_getitem(self, expression: Any, _: types.Type) -> Operand:
        """A member of a tuple under `literal_unroll`, which has a copy of the loop's body for each type."""
        owner, index = self._operand(expression.value), self._operand(expression.index)
        return Operand(f"{owner.text}[{index.text}]", expression.dtype)

    def _static_getitem(self, expression: Any, kind: types.Type) -> Operand:
        owner, index = self._operand(expression.value), expression.index
        text = f"{owner.text}[{self._writer.constant(index)}]"
        if isinstance(owner.type, types.BaseTuple) and isinstance(index, int | slice):
            return Operand(text, owner.type[index] if isinstance(index, int) else kind)
        if expression.index_var is None or self._typed.signatures.get(expression) is None:
            return self._from_source(text, kind)
        return self._item(expression, self._operand(expression.index_var))

    def _item(self, expression: Any, index: Operand) -> Operand:
        owner, signature = self._operand(expression.value), self._typed.signatures[expression]
        result, writer = signature.return_type, self._writer
        owner, index = map(writer.cast, (owner, index), signature.args)
        if isinstance(owner.type, types.UniTuple):
            return Operand(f"{owner.text}[{index.text}]", result)
        if is_element(owner.type, index.type):
            data = self.checked(elements.read, owner, index)
            is_pythons = isinstance(result, types.Integer | types.Boolean) or result == types.float64
            return Operand(f"{data}.item({index.text})" if is_pythons else f"{data}[{index.text}]", result)
        if isinstance(owner.type, types.Array) and has_array(index.type):
            return Operand(writer.call(numpy_calls.gather, owner.text, index.text), result)
        overloaded = self.overloaded(operator.getitem, (owner, index), signature)
        return overloaded or self._from_source(f"{owner.text}[{index.text}]", result)

    def checked(self, check: Any, array: Operand, index: Operand) -> str:
        """The array's data, after the checks of an access to one element."""
        owner, at = array.text, index.text
        address = f"{owner}.element({at})[1]"
        if isinstance(index.type, types.Integer):
            is_usual = f"{at} >= 0 and {at} < {owner}.fast_length"
            address = f"{owner}.start + {at} * {owner}.step if {is_usual} else {address}"
        elif len(index.type) == 2:
            row, column = self._members.get(at) or (f"{at}[0]", f"{at}[1]")
            address = (
                f"{owner}.start + {row} * {owner}.row_step + {column} * {owner}.step if {row} >= 0 "
                f"and {row} < {owner}.fast_rows and {column} >= 0 and {column} < {owner}.fast_columns "
                f"else {address}"
            )
        self.sites += 1
        return self._writer.call(check, owner, at, address, self.thread, self.records, self.sites - 1)

    def arguments(self, call: Any) -> list[Operand]:
        operands = list(map(self._operand, call.args))
        if call.vararg is not None:
            text, kind = self._operand(call.vararg)
            operands += [Operand(f"{text}[{place}]", member) for place, member in enumerate(kind)]
        return operands

    def _call(self, call: Any, is_used: bool) -> Operand:
        function, signature, writer = self._operand(call.func), self._typed.signatures[call], self._writer
        operands, keywords = (
            self.arguments(call),
            {name: self._operand(each) for name, each in dict(call.kws).items()},
        )
        result, kind = signature.return_type, function.type
        key = getattr(kind, "typing_key", None) if isinstance(kind, types.Function) else None
        if key is cuda.syncthreads:  # the commonest call, without the simulator's wrapper
            return Operand(
                f"{self.thread}.block.barrier.sync({self.thread}, {writer.call(sys._getframe)})", result
            )
        is_cast = isinstance(kind, types.NumberClass) or (key is int and len(operands) == 1)
        if is_cast and isinstance(result, NUMBERS):
            return writer.cast(writer.cast(operands[0], signature.args[0]), result)
        if isinstance(result, types.BaseNamedTuple) and isinstance(kind, types.NamedTupleClass):
            members = [*operands, *(keywords[name] for name in result.fields[len(operands) :])]
            return Operand(
                f"{function.text}({', '.join(each.text for each in map(writer.copied, members, result))})",
                result,
            )
        is_builtin = inspect.isbuiltin(key) or key in (bool, int, float)
        if is_builtin and not keywords and (computed := self._arithmetic(key, operands, signature)):
            return computed
        if key is range or (key is len and isinstance(operands[0].type, types.Array | types.BaseTuple)):
            return Operand(
                writer.call(key, *(each.text for each in map(writer.cast, operands, signature.args))), result
            )
        callee = inference.callee(kind, signature)
        if callee and (is_users(callee) or key in AS_NUMBA_WROTE or _is_numbas_helper(kind, callee)):
            if isinstance(kind, types.BoundFunction):
                operands = [Operand(function.text, kind.this), *operands]
            return self._call_typed(callee, operands, keywords)
        if is_users_function(key) and not callee:
            return Operand(writer.call(Unsupported(f"{key.__name__}, which is lowered by hand")), result)
        wanted = _wanted(signature, len(operands), list(keywords))
        if key in (np.round, np.around) and isinstance(result, types.Float):
            wanted[0] = result
        texts = [
            prefix + self._to_source(writer.copied(operand, target) if target is not None else operand)
            for prefix, operand, target in zip(
                [""] * len(operands) + [f"{name}=" for name in keywords],
                [*operands, *keywords.values()],
                wanted,
                strict=True,
            )
        ]
        if isinstance(key, np.ufunc) and key.nout == 1:
            return self._ufunc(key, texts, signature.args, result)
        text = self._call_source(function, key, texts, result)
        return self._from_source(text, result) if is_used else Operand(text, result)

    def _call_source(self, function: Operand, key: Any, texts: list[str], result: types.Type) -> str:
        writer = self._writer
        if key is sum and isinstance(result, NUMBERS):  # the start's type is the total's
            start = texts[1].removeprefix("start=") if texts[1:] else 0
            return writer.call(sum, texts[0], writer.call(cast_to(dtype_of(result)), start))
        is_numpys = (getattr(key, "__module__", None) or "").partition(".")[0] == "numpy"
        if is_numpys and (has_array(result) or result == types.none):
            return writer.call(numpy_calls.call, function.text, *texts)
        text = f"{function.text}{'.meaning' * isinstance(key, Intrinsic)}({', '.join(texts)})"
        if key in (np.iinfo, np.finfo):  # named tuples in Numba
            return writer.call(operator.attrgetter(*result.fields), text)
        is_method = isinstance(function.type, types.BoundFunction)
        return writer.call(numpy_calls.own, text) if is_method and isinstance(result, types.Array) else text

    def _call_typed(
        self, callee: TypedFunction, operands: Sequence[Operand], keywords: dict[str, Operand]
    ) -> Operand:
        parameters = inspect.signature(callee.function, follow_wrapped=False)
        given, texts = parameters.bind(*operands, **keywords).arguments, []
        for (name, parameter), kind in zip(parameters.parameters.items(), callee.argument_types, strict=True):
            if parameter.kind is parameter.VAR_POSITIONAL:
                members = map(self._writer.copied, given.get(name, ()), kind)
                texts.append(f"({''.join(f'{each.text}, ' for each in members)})")
            elif name in given:
                texts.append(self._writer.copied(given[name], kind).text)
            else:
                texts.append(self.constant(parameter.default, kind, name))
        return Operand(self._writer.call(self._translate(callee), *texts), callee.return_type)


def is_element(owner: types.Type, index: types.Type) -> bool:
    """Whether the index picks one number of an array."""
    parts = list(index) if isinstance(index, types.BaseTuple) else [index]
    return (
        isinstance(owner, types.Array)
        and isinstance(owner.dtype, NUMBERS)
        and len(parts) == owner.ndim
        and all(isinstance(part, types.Integer) for part in parts)
    )


def has_array(kind: types.Type) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(has_array, kind))
    return has_array(kind.dtype) if isinstance(kind, types.List) else isinstance(kind, types.Array)


def _is_numbas_helper(kind: types.Type, callee: TypedFunction) -> bool:
    """Whether it is one of Numba's device functions, such as its random number generator."""
    is_plain = isinstance(kind, types.Dispatcher) and id(kind.dispatcher) not in REPLACEMENTS
    return is_plain and not is_in_package(callee.function.__code__)


def _wanted(signature: Any, count: int, keywords: list[str]) -> list[types.Type | None]:
    """The type that Numba casts each positional and keyword argument to, where its signature says."""
    parameters = signature.pysig.parameters if signature.pysig else {}
    if any(each.kind is each.VAR_POSITIONAL for each in parameters.values()):
        return [None] * (count + len(keywords))
    by_name = dict(zip(parameters, signature.args, strict=False))
    return [*(*signature.args, *[None] * count)[:count], *map(by_name.get, keywords)]


def _unpack(values: Any, count: int) -> tuple[Any, ...]:
    if len(items := tuple(values)) != count:
        raise ValueError(f"cannot unpack {len(items)} values into {count} variables")
    return items
