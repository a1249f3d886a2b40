"""`check_kernel`: a `credit.jit` kernel against NumPy."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from credit_numba.dispatch.jit import Kernel
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.sim.memory.arguments import argument_names
from credit_numba.testing.arguments import InOut, Out, call_with_sizes
from credit_numba.testing.backends import Target
from credit_numba.testing.cases import Case, Cases
from credit_numba.testing.choices import Names
from credit_numba.testing.reference import Reference, assert_unchanged
from credit_numba.testing.search import describe_arguments, explore


def check_kernel(
    kernel: Kernel,
    reference: Callable[..., Any],
    *arguments: Any,
    launch: tuple[Any, ...] | Callable[..., tuple[Any, ...]],
    sizes: Mapping[Any, Any] | None = None,
    dtypes: Any = "float32",
    values: Names = "normal",
    layouts: Names = "dense",
    tolerance: float | None = None,
    examples: int = 30,
    seed: int = 0,
    backend: str = "simulator",
    simulator: Mapping[str, Any] | None = None,
    replay: Case | None = None,
) -> None:
    """Launch `kernel` on generated cases, and raise the error of the smallest that fails.

    reference: takes every argument but the `Out` arrays, with float arrays as float64. It returns the final
        values of the `Out` and `InOut` arrays, in order, with None for one that is only scratch.
    arguments: `In`, `Out` and `InOut` arrays, Hypothesis strategies, functions of the sizes, and constants.
    launch: what goes in the kernel's brackets, or a function of the sizes that returns it.

    The other options are those of `check_rowwise`.
    """
    __tracebackhide__ = True
    named = _by_parameter(kernel, arguments)
    written = [name for name, argument in named.items() if isinstance(argument, Out | InOut)]
    if not written:
        raise ArgumentError(
            "no argument is an Out or an InOut, so nothing would be compared; mark the results"
        )
    if not (isinstance(launch, tuple) or inspect.isfunction(launch)):
        raise ArgumentTypeError(f"launch is {launch!r}; give (grid, block), or a function that returns it")
    expected, target = Reference(reference, tolerance), Target(backend, simulator)
    cases = Cases(named, sizes, dtypes, values, layouts, target.max_length)
    cases.check_sizes_are_used(launch, *arguments)

    def run(case: Case) -> None:
        __tracebackhide__ = True

        def resolved(value: Any) -> Any:
            return call_with_sizes(value, case["sizes"]) if inspect.isfunction(value) else value

        before, after = ({name: resolved(each) for name, each in cases.build(case).items()} for _ in range(2))
        inputs = {name: value for name, value in before.items() if not isinstance(named[name], Out)}
        try:
            with target.running(case["interleaving"]):
                kernel[resolved(launch)](*after.values())
            assert_unchanged({name: value for name, value in before.items() if name not in written}, after)
            expected.compare(inputs, {name: after[name] for name in written}, before)
        except Exception as error:
            error.add_note(describe_arguments(before))
            raise

    if replay is None:
        explore(cases, Cases.strategy, run, examples, seed, every_kind=not target.is_gpu)
        expected.require_evidence()
    else:
        cases.check_replay(replay)
        run(replay)


def _by_parameter(kernel: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    if not isinstance(kernel, Kernel):
        raise ArgumentTypeError(f"kernel is {kernel!r}; pass one decorated with credit.jit")
    signature = inspect.signature(kernel.py_func)
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise ArgumentTypeError(
            f"{kernel.py_func.__name__}{signature}: {error}; describe each argument after the reference"
        ) from None
    return dict(zip(argument_names(kernel.py_func, len(arguments)), arguments, strict=True))
