"""From a body's calls, attributes and operators to the table, if the body means what PyTorch means."""

import dis
import functools
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from credit_numba.kernel.nested import map_leaves
from credit_numba.rowwise.frontend import refusals, samples, spelling
from credit_numba.rowwise.frontend.graph import current_graph
from credit_numba.rowwise.frontend.made import holds_made, settled
from credit_numba.rowwise.frontend.outside.owners import GRAD_MODES, torch_name
from credit_numba.rowwise.frontend.outside.uses import CALL, uses_at
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.spelling import Marks, Spelling
from credit_numba.rowwise.frontend.tracer import Tracer, implements, tracers_in
from credit_numba.rowwise.functions.elementwise import as_dtype
from credit_numba.rowwise.functions.pytorch import dtypes, indexing, signs, table
from credit_numba.rowwise.functions.pytorch.creating import CREATORS
from credit_numba.rowwise.functions.pytorch.table import Kind
from credit_numba.rowwise.ir.types import Level

_NUMPY_KEYWORDS = {"ddof", "where", "initial", "kind", "order", "mode", "a_min", "a_max", "copy", "out"}
_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "var", "std", "argmax", "argmin", "any", "all")
_SPREADS = ("var", "std")
_STRICTER_IN_NUMPY = ("item", "squeeze", "view")
_ON_THE_HOST = "cpu"


def _spelling_at(marks: Marks, frame: FrameType) -> Spelling:
    """PyTorch's own Python code, such as a module's `forward`, means what it says."""
    if spelling.is_users(frame):
        if frame.f_back is not None and frame.f_back.f_code.co_name == "decorate_context":
            marks.torch.add(frame.f_code)  # it is decorated with `torch.no_grad()`
        return marks.spelling(frame.f_code)
    return Spelling.TORCH if spelling.is_torch_frame(frame) else Spelling.NUMPY


def _opcode(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _as_torch(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    if (marks := spelling.marks()) is not None:
        marks.torch.add(spelling.users_frame().f_code)
    return table.call(name, arguments, keywords)


@implements("torch attribute")
@unwatched
def _attribute(value: Tracer, name: str, frame: FrameType) -> Any:
    """NotImplemented leaves it to NumPy's rules."""
    if (marks := spelling.marks()) is None or not (
        spelling.is_users(frame) or spelling.is_torch_frame(frame)
    ):
        return NotImplemented
    if not hasattr(np.ndarray, name):
        return _only_in_torch(marks, value, name, frame)
    if not samples.has_attribute(value.in_numpy, name):
        return NotImplemented
    if name in ("astype", "copy"):
        marks.numpy.add(frame.f_code)
    if name == "size":
        is_called = uses_at(frame.f_code, frame.f_lasti) == {CALL}
        return functools.partial(_as_torch, name, value) if is_called else NotImplemented
    if (name in table.TABLE and name != "fill") or name == "nonzero":
        return functools.partial(_shared_method, name, value)
    if name in ("T", "mT") and spelling.is_under_no_grad():
        return table.detached_if_no_grad(value.__getattr__(name))
    if name not in ("dtype", "device", "data") or dtypes.is_number(value):
        return NotImplemented
    marks.may_be_torch |= name != "dtype" or not {"torch", "is_floating_point"}.isdisjoint(
        frame.f_code.co_names
    )
    meant = _spelling_at(marks, frame)
    if meant is Spelling.NUMPY and not (name == "dtype" and signs.names_torch_dtype(marks.call)):
        return NotImplemented
    if name == "dtype":
        is_torchs = meant is Spelling.TORCH or signs.is_in_identity_test(frame)
        return dtypes.torch_dtype(value) if is_torchs else dtypes.EitherDtype(value)
    if name == "data":
        return table.call("detach", [value], {})
    return sys.modules["torch"].device(_ON_THE_HOST) if "torch" in sys.modules else _ON_THE_HOST


def _only_in_torch(marks: Marks, value: Tracer, name: str, frame: FrameType) -> Any:
    """`hasattr` has NumPy's answers, until the body has shown that it is PyTorch's."""
    entry, is_written = table.entry_of(name), _opcode(frame) in ("LOAD_ATTR", "LOAD_METHOD")
    is_misspelt = is_written and frame.f_code in marks.torch
    is_known = name == "copy_" or (entry is not None and entry.is_method)
    if not (
        is_known
        or is_misspelt
        or name == "indices"
        or hasattr(getattr(sys.modules.get("torch"), "Tensor", None), name)
    ):
        return NotImplemented
    if hasattr(value.in_numpy, name) or not (is_written or _spelling_at(marks, frame) is not Spelling.NUMPY):
        return NotImplemented
    if is_known:
        return functools.partial(_as_torch, f"Tensor.{name}" if name in ("where", "copy_") else name, value)
    if name in ("is_nested", "is_sparse"):
        return False
    if not (is_written or (name == "requires_grad" and spelling.is_users(frame))):
        return NotImplemented
    marks.torch.add(frame.f_code)
    if name in ("values", "indices"):
        raise refusals.refusal(
            f"this is one tensor, so it has no `{name}`; x.max(dim=-1) and x.sort(dim=-1) do"
        )
    raise table.unsupported(name)


def _shared_method(name: str, value: Any, /, *given: Any, **named: Any) -> Any:
    """One that both libraries have."""
    marks, frame = spelling.marks() or Marks(), sys._getframe(1)
    frame = frame if spelling.is_torch_frame(frame) else spelling.users_frame()
    if _is_only_torchs(name, value, given, named):
        return _as_torch(name, value, *given, **named)
    differs = _differs(name, value, given, named)
    marks.may_be_torch |= name in ("item", "squeeze") or (differs and name not in _SPREADS)
    is_numpys = bool(_NUMPY_KEYWORDS & named.keys())
    meant = Spelling.NUMPY if is_numpys else _spelling_at(marks, frame)
    if differs and not (is_numpys or marks.torch or marks.numpy) and signs.may_skip_torch(marks.call):
        marks.unsettled = refusals.refusal(
            _ambiguity(name, "shows PyTorch's only on lines that this call skips")
        )
    if meant is Spelling.NUMPY or (
        meant is not Spelling.TORCH and not differs and name not in _STRICTER_IN_NUMPY
    ):
        return table.detached_if_no_grad(value.__getattr__(name)(*given, **named))
    if differs and (meant is Spelling.MIXED or "axis" in named or "keepdims" in named):
        raise value.refusal(_ambiguity(name, "uses both spellings"))
    if differs and meant is Spelling.GUESSED and name not in ("max", "min", "sort"):
        marks.doubt = refusals.refusal(_ambiguity(name, "does not show which it means"))
    return table.call(name, (value, *given), named)


def _ambiguity(name: str, why: str) -> str:
    fix = f"write torch.{'tile' if name == 'repeat' else name}(x, ...) or np.{name}(x, ...)"
    fix = "pass correction=1 for PyTorch's, or ddof=0 for NumPy's" if name in _SPREADS else fix
    return f"`.{name}()` means one thing in PyTorch and another in NumPy, and this code {why}; {fix}"


def _is_only_torchs(name: str, value: Tracer, given: Sequence[Any], named: dict[str, Any]) -> bool:
    """Whether NumPy would reject these arguments."""
    if name in _REDUCTIONS and bool in map(type, given[:2]):
        return True
    if dtypes.is_torch_dtype(named.get("dtype")):
        return True
    if name in ("flatten", "view") and given:
        return not (isinstance(given[0], str) or dtypes.is_dtype(given[0]))
    return bool(signs.TORCH_KEYWORDS & named.keys()) or (name == "transpose" and len(given) == 2 < value.ndim)


def _differs(name: str, value: Tracer, given: Sequence[Any], named: dict[str, Any]) -> bool:
    if name in ("max", "min"):
        return (given[0] if given else named.get("axis")) is not None
    if name == "transpose":
        return len(given) == 2 and [each % 2 for each in given] != [1, 0]
    return name in ("sort", "repeat", "nonzero") or (name in _SPREADS and "correction" not in named)


@implements("torch operator")
@unwatched
def _operator(ufunc: np.ufunc, operands: Sequence[Any], frame: FrameType, is_in_place: bool = False) -> Any:
    """NotImplemented leaves it to NumPy's rules."""
    marks = spelling.marks()
    if marks is None or _spelling_at(marks, frame) in (Spelling.NUMPY, Spelling.GUESSED):
        return NotImplemented
    given = [each.item() if type(each) in dtypes.NUMPY_SCALARS else settled(each) for each in operands]
    if all(map(dtypes.is_number, given)) or holds_made(operands[:is_in_place]):
        return NotImplemented
    if ufunc is np.positive:
        return operands[0]  # and not a copy
    result = table.evaluate(ufunc, Kind.FLOATS if ufunc is np.divide else Kind.PROMOTING, given, {})
    is_written = is_in_place and not dtypes.is_number(given[0]) and given[0].size >= result.size
    return table.written(given[0], result) if is_written else result


@implements("torch item")
@unwatched
def _item(value: Any, index: Any, frame: FrameType, *assigned: Any) -> Any:
    marks = spelling.marks()
    if marks is None or _spelling_at(marks, frame) is not Spelling.TORCH:
        return NotImplemented
    return indexing.set_item(value, index, *assigned) if assigned else indexing.get_item(value, index)


@implements("__torch_function__")
def _torch_function(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """For a call that no stand-in has caught, as from a module's `forward`."""
    if not isinstance(arguments[0] if arguments else None, Tracer | list | tuple) and (
        _opcode(spelling.users_frame()) in ("BINARY_OP", "COMPARE_OP")
    ):
        return NotImplemented  # Python then asks the tracer's own operator
    if function.__name__ in ("__getitem__", "__setitem__"):
        raise refusals.refusal("a row function cannot use a Tensor from outside; pass it as an argument")
    return _as_torch(torch_name(function) or function.__name__, *arguments, **keywords)


@implements("torch stand-in")
def _stand_in(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """On no traced value it is PyTorch's own, except that PyTorch's bodies make traced tensors."""
    name, marks, frame = str(torch_name(function)), spelling.marks(), spelling.users_frame()
    if marks is None:
        return function(*arguments, **keywords)
    if name in GRAD_MODES:
        marks.torch.add(frame.f_code)
    elif name in ("finfo", "iinfo"):
        if arguments and type(arguments[0]) is not type(sys.modules["torch"].bool):
            marks.torch.add(frame.f_code)
            arguments = (getattr(sys.modules["torch"], as_dtype(arguments[0]).name),)
    elif name == "is_tensor":
        return _is_instance(arguments[0], sys.modules["torch"].Tensor)
    elif any(True for _ in tracers_in(settled([*arguments, *keywords.values()]))):
        return _as_torch(name, *arguments, **keywords)
    elif name.startswith("dropout"):  # called from here, its draws would go unseen
        return table.call(name, arguments, keywords)
    elif name in CREATORS:
        marks.may_be_torch = True
        if _spelling_at(marks, frame) is not Spelling.NUMPY and current_graph() is not None:
            return _as_torch(name, *arguments, **keywords)
    return function(*arguments, **keywords)


@implements("torch isinstance")
def _is_instance(value: Any, kinds: Any) -> bool:
    marks, tensor = spelling.marks(), sys.modules["torch"].Tensor
    if marks is None or not issubclass(type(value), Tracer):
        return isinstance(value, kinds)
    is_tensor = _spelling_at(marks, spelling.users_frame()) is not Spelling.NUMPY
    return issubclass(tensor if is_tensor and not dtypes.is_number(value) else type(value.in_numpy), kinds)


@implements("torch results")
@unwatched
def _results(returned: Any) -> Any:
    marks = spelling.marks()
    return map_leaves(dtypes.as_returned, returned) if marks and marks.torch and not marks.numpy else returned


@implements("beside torch")
def _beside_torch(function: Callable[..., Any], is_op: bool, /, *arguments: Any, **keywords: Any) -> Any:
    """A call of NumPy's or SciPy's on traced values, or of an op."""
    if (marks := spelling.marks()) is not None and not is_op:
        marks.numpy.add(spelling.users_frame().f_code)
    result = function(*arguments, **keywords)
    if is_op and marks is not None and marks.torch:
        dtype = dtypes.float_result(arguments[:1])
        result = dtypes.map_results(lambda each: each if each.was_cast else dtypes.typed(each, dtype), result)
    return table.detached_if_no_grad(result)


@implements("python beside torch")
def _python_beside_torch(name: str, result: Any) -> Any:
    """The result of one of Python's own functions. In PyTorch, those that give a number lose the gradient."""
    if name in ("builtins.iter", "builtins.sum", "math.prod"):
        return table.detached_if_no_grad(result)
    is_number = name == "builtins.float" or name.startswith("math.")
    # A scalar argument is a number already, and `credit.grad` may ask for its gradient.
    if not (is_number and isinstance(result, Tracer) and result.level > Level.CALL):
        return result
    marks = spelling.marks()
    is_torchs = marks is not None and _spelling_at(marks, spelling.users_frame()) is Spelling.TORCH
    return table.detached(result) if is_torchs else result
