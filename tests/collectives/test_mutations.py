"""Without any one barrier, wait, arrive or fence in the collectives and row kernels, the simulator objects.

The calls are found in the source, so a new one is covered as soon as it is written. If its mutant survives,
add a scenario that needs the call, or remove the call.
"""

import ast
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
from collections import Counter
from types import CodeType, ModuleType
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from numba import cuda, float32, int32, uint64

import credit_numba as credit
from credit_numba import collectives
from credit_numba.collectives import smallest
from credit_numba.errors import MemoryAccessError
from credit_numba.rowwise.targets.cuda import summation
from credit_numba.rowwise.targets.cuda.emit import (
    column_sums,
    passes,
    reduction,
    resident,
    row_slice,
    staged,
    table_barriers,
    worker,
    writes,
)
from credit_numba.rowwise.targets.cuda.emit.strips import kernel as strip_kernel
from credit_numba.rowwise.targets.cuda.emit.strips import reduction as strip_reduction

MODULES = [
    *(
        importlib.import_module(found.name)
        for found in pkgutil.walk_packages(collectives.__path__, f"{collectives.__name__}.")
    ),
    column_sums,
    worker,
    resident,
    staged,
    strip_kernel,
    strip_reduction,
    passes,
    table_barriers,
    writes,
    row_slice,
    summation,
    reduction,
]
ORDERING_WORDS = {"sync", "syncthreads", "syncwarp", "wait", "arrive", "fence", "threadfence"}
# Shuffles and votes carry values and order no memory. `dependent_launch` orders one kernel after another,
# and a simulated row op ends before the next starts; tests/dispatch/test_device_arrays.py covers it on a GPU.
LEFT_OUT = re.compile(r"shfl_|(all|any|eq|ballot)_sync|dependent_launch\.")


class Mutant(NamedTuple):
    module: ModuleType
    source: str
    path: tuple[str, ...]  # to the outermost function around the call
    number: int  # among that function's ordering calls
    callee: str


def is_ordering(node, module):
    """By what the name resolves to, so that an alias, or a function passed to `when`, is found too."""
    if not isinstance(node, ast.Name | ast.Attribute):
        return False
    first, *rest = ast.unparse(node).split(".")
    try:
        callee = inspect.unwrap(functools.reduce(getattr, rest, vars(module)[first]))
    except (KeyError, AttributeError):  # a local variable, or a method
        return False
    if not callable(callee):
        return False
    name = f"{str(getattr(callee, '__module__', '')).rpartition('.')[2]}.{getattr(callee, '__name__', '')}"
    return bool(ORDERING_WORDS & set(re.split(r"[._]", name))) and not LEFT_OUT.search(name)


def ordering_calls(scope, module, path=()):
    """The outermost function's path, and the node, of each."""
    for statement in scope.body:
        if isinstance(statement, ast.ClassDef):
            yield from ordering_calls(statement, module, (*path, statement.name))
        else:
            where = (*path, getattr(statement, "name", "<module>"))
            yield from ((where, node) for node in ast.walk(statement) if is_ordering(node, module))


def mutants_of(module):
    source, seen = inspect.getsource(module), Counter()
    for path, node in ordering_calls(ast.parse(source), module):
        yield Mutant(module, source, path, seen[path], ast.unparse(node))
        seen[path] += 1


def disable(mutant, monkeypatch):
    tree = ast.parse(mutant.source)
    target = [node for path, node in ordering_calls(tree, mutant.module) if path == mutant.path][
        mutant.number
    ]

    class Disable(ast.NodeTransformer):
        def visit(self, node):
            if node is not target:
                return self.generic_visit(node)
            nothing = ast.parse("lambda *arguments, **keywords: None", mode="eval").body
            for part in ast.walk(nothing):
                ast.copy_location(part, node)
            return nothing

    code, owner = compile(Disable().visit(tree), mutant.module.__file__, "exec"), mutant.module
    for name in mutant.path:
        code = next(each for each in code.co_consts if isinstance(each, CodeType) and each.co_name == name)
        owner = getattr(owner, name)
    monkeypatch.setattr(inspect.unwrap(owner), "__code__", code)


def reduce_twice(scope):
    group = getattr(credit, scope)

    @credit.jit(cluster=2)
    def kernel(out):
        for use in range(2):
            out[use, cuda.grid(1)] = group.sum(float32(1 + use))

    out = np.zeros((2, 128), np.float32)
    kernel[2, 64](out)
    assert (out == np.array([[1], [2]]) * {"warp": 32, "block": 64, "cluster": 128}[scope]).all()


def gather_async(size):
    @credit.jit(cluster=size)
    def kernel(out):
        barrier, slots = cuda.shared.array(1, uint64), cuda.shared.array(size, float32)
        if cuda.threadIdx.x == 0:
            credit.mbarrier.init(barrier, 0, 1)
            credit.fence.mbarrier_init()
        credit.cluster.sync()
        credit.cluster.all_gather_async(float32(1 + cuda.blockIdx.x), slots, barrier, 0, 0)
        out[cuda.grid(1)] = slots[size - 1]

    out = np.zeros(4 * size, np.float32)
    kernel[size, 4](out)
    assert (out == size).all()


def stage_twice():
    @credit.jit
    def kernel(x, out):
        barrier, tile = cuda.shared.array(1, uint64), cuda.shared.array(8, float32, alignment=16)
        if cuda.threadIdx.x == 0:
            credit.mbarrier.init(barrier, 0, 1)
            credit.fence.mbarrier_init()
        for use in range(2):
            credit.cluster.stage(x[use], tile, barrier, 0, use & 1)
            out[use, cuda.threadIdx.x] = tile[6 - cuda.threadIdx.x]

    # A bulk copy brings four elements of each row, and the threads bring three.
    x, out = np.arange(16, dtype=np.float32).reshape(2, 8)[:, :7], np.zeros((2, 7), np.float32)
    kernel[1, 7](x, out)
    np.testing.assert_array_equal(out, x[:, ::-1])


def two_stage_row(cluster, keep, exchange, width):
    """A new row function each time, so that nothing built before the mutation is reused."""
    function = credit.rowwise(lambda x: x - (x - x.max()).sum())
    x = np.random.default_rng(0).integers(-9, 9, (2, width)).astype(np.float32)
    result = function(x, schedule=credit.Schedule(cluster, 64, keep, exchange))
    np.testing.assert_array_equal(result, x - (x - x.max(-1, keepdims=True)).sum(-1, keepdims=True))


def rows_in_turn():
    function = credit.grad(credit.rowwise(lambda x, w: (x - x.sum()) * w), "w")
    x = np.random.default_rng(0).integers(-9, 9, (6, 256)).astype(np.float32)
    result = function(x, x[0], upstream=1.0, schedule=credit.Schedule(2, 32, "shared", "async"))
    np.testing.assert_array_equal(result, (x - x.sum(-1, keepdims=True)).sum(0))


def sum_over_rows():
    """More terms than one thread takes, and a new kernel each time."""
    summation._source.cache_clear()
    function = credit.grad(credit.rowwise(lambda x, scale: x.sum() * scale), "scale")
    assert function(np.ones((20, 1), np.float32), 2.0, schedule=credit.Schedule(threads=32)) == 20


def scan_twice(scope):
    group = getattr(credit, scope)

    @credit.jit(cluster=2)
    def kernel(out):
        for use in range(2):
            out[use, cuda.grid(1)] = group.cumsum(1 + use)

    kernel[2, 64](np.zeros((2, 128), np.int64))


def count_and_select_twice():
    @credit.jit(cluster=2)
    def kernel(values, out):
        counts = cuda.shared.array(4, int32)
        for use in range(2):
            credit.cluster.histogram(values, counts)
            out[use, cuda.grid(1)] = counts[3 - cuda.threadIdx.x]
        out[2, cuda.grid(1)] = credit.cluster.select(values, 3)

    kernel[2, 4](np.arange(4, dtype=np.int8), np.zeros((3, 8), np.int32))


def on_a_row(body, width, cluster=1, threads=32):
    def scenario():
        x = np.random.default_rng(0).standard_normal(width, np.float32)
        credit.rowwise(lambda x: body(x))(x, schedule=credit.Schedule(cluster, threads, "reread"))

    return scenario


def top_k_with_little_room(cluster):
    with mock.patch.object(smallest, "_MOST_CANDIDATES", 40):
        on_a_row(lambda x: np.argsort(x)[:30], 400, cluster, 64 // cluster)()


def stored(x):
    return np.cumsum(x)[::2] + np.cumsum(x)[1::2]


def in_a_loop(x):
    return credit.fori_loop(0, 2, lambda _, total: (x - total).sum(), 0.0)


def in_strips(rows, cluster, threads, exchange=None, has_sums=False):
    def scenario():
        function = credit.rowwise(lambda x, w: (x - x.sum()) * w)
        x, schedule = (
            np.ones((8, rows), np.float32).T,
            credit.Schedule(cluster, threads, None, exchange, strip=4),
        )
        if has_sums:  # each cluster takes several strips
            credit.grad(function, "w")(x, x[0], upstream=1.0, schedule=schedule)
        else:
            function(x, x[0], schedule=schedule)

    return scenario


def stored_in_strips(cluster):
    def scenario():
        function = credit.rowwise(lambda x: np.roll(x.cumsum(), 3))
        function(np.ones((8, 4), np.float32).T, schedule=credit.Schedule(cluster, 32, strip=4))

    return scenario


def resident_rows(rows, cluster):
    def scenario():
        schedule = credit.Schedule(cluster, 32, "shared", split=2)
        credit.rowwise(lambda x: x - x.sum())(np.ones((rows, 128), np.float32), schedule=schedule)

    return scenario


def online_totals():
    function = credit.rowwise(lambda x: np.exp(x - x.max()).sum())
    assert function(np.ones(256, np.float32), schedule=credit.Schedule(1, 64, "reread", online=True)) == 256


def staged_rows():
    schedule = credit.Schedule(threads=64, keep="shared", rows_per_block=64)
    result = credit.rowwise(lambda x: x - x.sum())(np.ones((63, 3), np.float32), schedule=schedule)
    assert (result == -2).all()


# A module's mutants meet its own scenarios first, which saves most of the time.
OWN_SCENARIOS = {
    "scan": [functools.partial(scan_twice, scope) for scope in ("block", "cluster")],
    "histogram": [count_and_select_twice, on_a_row(np.median, 40)],
    "select": [count_and_select_twice, on_a_row(np.median, 40)],
    "sort": [on_a_row(np.sort, 64)],
    "smallest": [functools.partial(top_k_with_little_room, cluster) for cluster in (1, 2)],
    "sample_sort": [on_a_row(lambda x: np.argsort(x)[:4], 64)],
    "table_barriers": [
        *(on_a_row(stored, 64, cluster) for cluster in (1, 2)),
        on_a_row(lambda x: np.cumsum(np.sort(x)[:4])[::2], 64, 2),
    ],
    "worker": [on_a_row(stored, 64, 2), rows_in_turn],
    "reduction": [on_a_row(in_a_loop, 64, 1, 64), resident_rows(1, 1), online_totals],
    "staged": [staged_rows],
    "resident": [resident_rows(2, 1), resident_rows(1, 2)],
    "strips_kernel": [
        in_strips(4, 2, 32),
        in_strips(12, 1, 64, has_sums=True),
        in_strips(4, 2, 32, has_sums=True),
    ],
    "strips_reduction": [
        in_strips(4, 2, 32),
        in_strips(4, 1, 160),
        in_strips(12, 2, 32, "barrier", True),
        stored_in_strips(1),
        stored_in_strips(2),
    ],
}
SCENARIOS = [
    sum_over_rows,
    *(functools.partial(gather_async, size) for size in (1, 2)),
    stage_twice,
    rows_in_turn,
    *(functools.partial(reduce_twice, scope) for scope in ("warp", "block", "cluster")),
    *(
        functools.partial(two_stage_row, cluster, keep, exchange, width)
        for width in (512, 515)
        for keep in ("shared", "registers", "reread")
        for cluster, exchange in ((2, "async"), (2, "barrier"), (1, "async"))
    ),
]
# The simulator needs that fence only for a peer. Staged rows have it for the copy engine.
MUTANTS = [
    mutant
    for module in MODULES
    for mutant in mutants_of(module)
    if (module, mutant.callee) != (staged, "fence.mbarrier_init")
]


def run_scenarios(scenarios):
    for scenario in scenarios:
        with credit.simulate(seed=0):
            scenario()


def test_the_scenarios_pass_unmutated():
    run_scenarios(dict.fromkeys(itertools.chain(SCENARIOS, *OWN_SCENARIOS.values())))


def test_the_scan_finds_each_kind_of_call():
    found = {mutant.callee for mutant in MUTANTS}
    assert found >= {"cuda.syncthreads", "cluster.sync", "mbarrier.wait", "mbarrier.arrive_expect"}
    assert found >= {"cluster.arrive", "cluster.wait", "fence.mbarrier_init", "fence.proxy_async"}


def mutant_name(mutant):
    module = mutant.module.__name__.replace(".strips.", ".strips_").rpartition(".")[2]
    return f"{module}.{'.'.join(mutant.path)}-{mutant.number}-{mutant.callee}"


@pytest.mark.parametrize("mutant", MUTANTS, ids=mutant_name)
def test_the_simulator_misses_no_removed_call(mutant, monkeypatch):
    disable(mutant, monkeypatch)
    with pytest.raises((credit.RaceError, credit.DeadlockError, MemoryAccessError)):
        run_scenarios([*OWN_SCENARIOS.get(mutant_name(mutant).partition(".")[0], []), *SCENARIOS])
