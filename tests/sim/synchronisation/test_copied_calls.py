"""Python compiles some calls twice. A barrier must still be one, or its threads would wait apart."""

import itertools
import re
import sys

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba.gpu import workarounds
from credit_numba.kernel.bytecode import with_calls_merged


def in_an_argument(t):
    return cuda.syncthreads_or(1 if t == 0 else 0)


def after_a_branch(t):
    if t == 0:  # noqa: SIM108
        vote = 1
    else:
        vote = 0
    return cuda.syncthreads_or(vote)


def after_a_short_circuit(t):
    return cuda.syncthreads_or(int(t == 0 or t > 99))


def in_a_loop_with_continue(t):
    turns = 0
    while cuda.syncthreads_or(int(turns < 1)):
        turns += 1
        if t == 0:
            continue
        t += 1
    return turns


def in_a_test_that_branches(t):
    turns = 0
    while cuda.syncthreads_or(int(turns < 1 or t > 99) or 0):
        turns += 1
        if t == 0:
            continue
        t += 1
    return turns


@pytest.mark.parametrize("decorator", [credit.jit, cuda.jit])
@pytest.mark.parametrize(
    "body",
    [in_an_argument, after_a_branch, after_a_short_circuit, in_a_loop_with_continue, in_a_test_that_branches],
)
def test_one_barrier(backend, decorator, body):
    helper = decorator(device=True)(body)

    @credit.jit
    def vote(out):
        out[cuda.threadIdx.x] = helper(cuda.threadIdx.x)

    out = np.zeros(64)
    # First, since two would hang a GPU.
    assert len(re.findall(r"\bbar(?:rier)?\.(?:cta\.)?red", vote.ptx(out))) == 1
    vote[1, 64](out)
    np.testing.assert_array_equal(out, 1)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Python copies so long an ending only from 3.12")
def test_a_helper_that_numba_compiled_with_two_is_refused():
    with workarounds.compiling_for((9, 0, "")):
        helper = cuda.jit("int32(int32)", device=True)(in_an_argument)

    @credit.jit
    def vote(out):
        out[0] = helper(cuda.threadIdx.x)

    with pytest.raises(Exception, match="already compiled in_an_argument"):
        vote.ptx(np.zeros(1))


LONG = "; ".join(["b += 0"] * 100)  # so that a jump needs more than a byte
BODIES = [
    "return f(1 if a else 2 if b else 3)",
    "return f(a or b), f(a and b)",
    f"if a:\n  b = 5\n elif b:\n  {LONG}\n else:\n  a = 7\n return f(a + b)",
    f"while f(a) < 3:\n  a += 1\n  if b:\n   continue\n  {LONG}\n return a",
    "while f(a) < 3 and f(b) < 2:\n  a += 1\n  if a == 2:\n   continue\n  b += 1\n return a, b",
    "while not f(a) > 2:\n  a += 1\n  if b:\n   continue\n  if a:\n   break\n else:\n  f(9)\n return f(a)",
    "try:\n  a = 1 // b\n except ZeroDivisionError:\n  a = 4\n finally:\n  f(a)\n return f(b)",
]


@pytest.mark.parametrize("body", BODIES, ids=range(len(BODIES)))
def test_merging_changes_no_result_and_no_call(body):
    exec(f"def function(f, a, b):\n {body}", names := {})

    def outcome(a, b):
        calls = []
        return names["function"](lambda value: calls.append(value) or value, a, b), calls

    inputs = list(itertools.product(range(4), repeat=2))
    expected = list(itertools.starmap(outcome, inputs))
    names["function"].__code__ = with_calls_merged(names["function"].__code__)
    assert list(itertools.starmap(outcome, inputs)) == expected
