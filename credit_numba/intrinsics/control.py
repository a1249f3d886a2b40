"""Run-time branches and loops for macros, whose own `if` and `for` run at compile time, and `trap`."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.cuda import types

from credit_numba.errors import DeviceError
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import Emitter
from credit_numba.intrinsics.machine import thread


@lowered_by(lambda code, condition, action, otherwise=None: code.branch(condition, action, lambda: otherwise))
def when(condition: Any, action: Callable[[], Any], otherwise: Any = None) -> Any:
    return action() if condition else otherwise


@lowered_by(lambda code, condition, action, otherwise: code.branch(condition, action, otherwise))
def either(condition: Any, action: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return action() if condition else otherwise()


def _emit_loop(
    kind: types.Integer, code: Emitter, start: Any, stop: Any, step: Any, body: Any, state: Any = None
) -> Any:
    builder = code.builder
    first, end, stride = (code.value(bound, kind).llvm for bound in (start, stop, step))
    initial, entry = code.value(state), builder.block
    test, iteration, done = (builder.append_basic_block(name) for name in ("test", "iteration", "done"))
    builder.branch(test)
    builder.position_at_end(test)
    index, carried = builder.phi(first.type), builder.phi(initial.llvm.type)
    builder.cbranch(builder.icmp_signed("<", index, end), iteration, done)
    builder.position_at_end(iteration)
    position = code.value(code.wrap(kind, index), types.int64)
    updated = code.value(body(position, code.wrap(initial.type, carried)), initial.type)
    for phi, before, after in (
        (index, first, builder.add(index, stride)),
        (carried, initial.llvm, updated.llvm),
    ):
        phi.add_incoming(before, entry)
        phi.add_incoming(after, builder.block)
    builder.branch(test).set_metadata("llvm.loop", _no_unrolling(builder.module))
    builder.position_at_end(done)
    return code.wrap(initial.type, carried)


def _no_unrolling(module: ir.Module) -> ir.MDValue:
    # LLVM wants a loop's node to name itself first, which llvmlite's own constructor cannot express.
    disable = module.add_metadata(["llvm.loop.unroll.disable"])
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, disable)
    return node


@lowered_by(functools.partial(_emit_loop, types.int64))
def loop(start: Any, stop: Any, step: Any, body: Callable[[Any, Any], Any], state: Any = None) -> Any:
    """`state = body(index, state)` over a rising range. It is never unrolled: the caller batches its work."""
    for index in range(start, stop, step):
        state = body(index, state)
    return state


@lowered_by(functools.partial(_emit_loop, types.uint32))
def short_loop(start: Any, stop: Any, step: Any, body: Callable[[Any, Any], Any], state: Any = None) -> Any:
    """`loop` over indices from 0 to under 2**31, which it counts in 32 bits."""
    return loop(start, stop, step, body, state)


def _emit_repeat(code: Emitter, body: Any, state: Any) -> Any:
    builder, initial, entry = code.builder, code.value(state), code.builder.block
    iteration, done = (builder.append_basic_block(name) for name in ("iteration", "done"))
    builder.branch(iteration)
    builder.position_at_end(iteration)
    carried = builder.phi(initial.llvm.type)
    again, updated = body(code.wrap(initial.type, carried))
    updated = code.value(updated, initial.type).llvm
    carried.add_incoming(initial.llvm, entry)
    carried.add_incoming(updated, builder.block)
    builder.cbranch(again.llvm, iteration, done).set_metadata("llvm.loop", _no_unrolling(builder.module))
    builder.position_at_end(done)
    return code.wrap(initial.type, updated)


@lowered_by(_emit_repeat)
def repeat(body: Callable[[Any], tuple[Any, Any]], state: Any) -> Any:
    """`again, state = body(state)`, at least once."""
    again = True
    while again:
        again, state = body(state)
    return state


def _emit_ensure(code: Emitter, action: Any, cleanup: Any) -> None:
    builder, first_new = code.builder, len(code.builder.function.blocks)
    action()
    end = builder.block
    # Numba passes an exception on by returning its code.
    for block in [
        each for each in builder.function.blocks[first_new:] if isinstance(each.terminator, ir.Ret)
    ]:
        leaving, block.terminator = block.instructions.pop(), None
        builder.position_at_end(block)
        cleanup()
        builder.ret(leaving.return_value)
    builder.position_at_end(end)
    cleanup()


@lowered_by(_emit_ensure)
def ensure(action: Callable[[], Any], cleanup: Callable[[], Any]) -> None:
    """Run `cleanup` after `action`, even if that raises. On a GPU an exception ends only its own thread."""
    action()  # in the simulator it ends the launch
    cleanup()


@lowered_by(lambda code, error=None, message=None: code.asm("trap;"))
def trap(error: type[Exception] | None = None, message: str = "a kernel trapped") -> None:
    """Stop all the GPU's work, so that every later synchronisation in the process fails.

    The simulator ends the launch with `error(message)`, by default a `DeviceError`. The GPU ignores both.
    """
    thread()  # it refuses a call from the host
    raise (error or DeviceError)(message)
