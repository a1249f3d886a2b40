"""The cache may forget anything, and may never give a stale or damaged kernel."""

import contextlib
import enum
import json
import os
import subprocess
import sys
import types
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import float32
from numba.cuda import config
from numba.cuda.core import imputils
from numba.cuda.extending import overload
from numba.cuda.typing import templates

import credit_numba as credit
from credit_numba import ops
from credit_numba.gpu import cache_key, compiler, device, disk_cache, workarounds
from tests.support.fake_driver import installed

KEY = "ab" * 32


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


KERNEL = """
from numba import cuda, float32
import credit_numba as credit

TABLE, STEP = np.array([1, 2]), 3
settings.OFFSET = 4
Mode = enum.IntEnum("Mode", {"A": 5})
Pair = namedtuple("Pair", "left right")

@credit.intrinsic(float32(float32), "neg.f32 $0, $1;")
def negate(x):
    return -x

@cuda.jit(device=True)
def inner(x, times=6):
    return x * STEP * times

@credit.jit(device=True, fastmath=False)
def outer(x):
    return inner(x) + 7

def make(captured):
    @credit.jit(max_registers=32)
    def kernel(x):
        x[0] = negate(outer(x[0])) + TABLE[1] + settings.OFFSET + Mode.A.value + Pair(0, 1).left + captured
    return kernel

kernel = make(8)
"""


def define(text=KERNEL):
    names = {"np": np, "enum": enum, "namedtuple": namedtuple, "settings": types.ModuleType("settings")}
    exec(compile(text, "kernels.py", "exec"), names := names | {"__name__": "kernels"})
    return names


def key_of(kernel, dtype=np.float32, arch="sm_90a"):
    arguments = kernel._take((np.zeros(1, dtype),))[0]
    return cache_key.cache_key(kernel._source, *compiler.compilation_key(arguments, arch))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[1, 2]", "[1, 9]"),
        ("), 3", "), 3.0"),
        ("OFFSET = 4", "OFFSET = 9"),
        ('"A": 5', '"A": 9'),
        ("left right", "right left"),
        ("neg.f32", "abs.f32"),
        ("times=6", "times=9"),
        ("+ 7", "- 7"),
        ("fastmath=False", "fastmath=True"),
        ("max_registers=32", "max_registers=64"),
        ("make(8)", "make(9)"),
    ],
)
def test_any_edit_changes_the_key(old, new):
    first, again, edited = (
        key_of(define(text)["kernel"]) for text in (KERNEL, KERNEL, KERNEL.replace(old, new))
    )
    assert first == again and edited not in (first, None)


def test_so_do_the_types_the_gpu_the_package_and_the_toolchain(monkeypatch):
    kernel = define()["kernel"]
    keys = [key_of(kernel), key_of(kernel, np.float64), key_of(kernel, arch="sm_120a")]
    for name, value in (("_PACKAGE_DIGEST", "another"), ("_toolchain", tuple)):
        monkeypatch.setattr(cache_key, name, value)
        keys.append(key_of(kernel))
    assert len(set(keys) - {None}) == 5


def test_so_do_settings_that_change_while_it_runs(monkeypatch):
    kernel = define()["kernel"]
    keys = [key_of(kernel)]
    with monkeypatch.context() as patch:
        patch.setattr(config, "CUDA_DEBUGINFO_DEFAULT", 1)
        keys.append(key_of(kernel))
    with monkeypatch.context() as patch:
        patch.setenv("NUMBA_OPT", "0")
        keys.append(key_of(kernel))
    assert key_of(kernel) == keys[0] and len(set(keys) - {None}) == 3


@contextlib.contextmanager
def passing_extensions():
    """Numba's registries would keep them for every later test. Nothing may be compiled meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        for registry in (templates.builtin_registry, imputils.builtin_registry):
            for name, entries in list(vars(registry).items()):
                if isinstance(entries, list):
                    patch.setattr(registry, name, list(entries))
        yield


def test_so_does_an_overload_that_the_kernel_does_not_name():
    kernel = define()["kernel"]
    before = key_of(kernel)
    with passing_extensions():
        overload(json.dumps)(lambda x: None)
        assert key_of(kernel) not in (before, None)


CALLING = """
import math, operator
from numba.cuda import float32, types
from numba.cuda.extending import lower_builtin, lower_getattr, overload, overload_method, register_jitable
import credit_numba as credit

STEP = 1
def f(x): return x + STEP
{}

def make():
    @credit.jit
    def kernel(x):
        x[0] = f(x[0]) + STEP
    return kernel
"""


def key_after(lines):
    with passing_extensions():
        return key_of(define(CALLING.format(lines))["make"]())


@pytest.mark.parametrize(
    ("lines", "old", "new"),
    [
        ("STEP = float('{}')", "nan", "-nan"),
        ("STEP = enum.IntFlag('Bits', 'A')({})", 8, 16),
        ("STEP = enum.IntEnum('Mode', dict(A=1, B={}), module='builtins')", 2, 3),
        ("STEP = namedtuple('Pair', '{}', module='builtins')(1, 2)", "a b", "b a"),
        ("f = credit.intrinsic(float32(float32, float32), 'add.f32 $0, $1, $2;')(lambda x, y={}: 0)", 2, 3),
        ("register_jitable(fastmath={})(f)", False, True),
        ("overload(f, jit_options=dict(fastmath={}))(lambda x: lambda x: x / 3)", False, True),
        ("overload(math.{})(lambda x: lambda x: x)", "erf", "erfc"),
        ("overload_method(types.Array, '{}')(lambda x: lambda x: x[0])", "head", "tail"),
    ],
)
def test_so_does_what_is_in_no_functions_code(lines, old, new):
    first, again, edited = (key_after(lines.format(each)) for each in (old, old, new))
    assert first == again and len({first, edited} - {None}) == 2


@pytest.mark.parametrize(
    "lines",
    [
        "lower_builtin(f, float32)(lambda *given: None)",
        "lower_builtin(operator.matmul, float32, float32)(lambda *given: None)",
        "lower_getattr(types.Array, 'head')(lambda *given: None)",
        "@overload(f)\ndef typed(x):\n    from settings import OFFSET\n    return lambda x: x + OFFSET",
    ],
)
def test_an_extension_that_cannot_be_keyed(lines):
    assert key_after(lines) is None


def test_a_lowering_that_the_kernel_cannot_reach_costs_it_nothing():
    assert key_after("lower_builtin(lambda x: x, float32)(lambda *given: None)")
    assert key_after("class Own(types.Type): pass\nlower_builtin(operator.neg, Own)(lambda *given: None)")


@pytest.mark.parametrize(
    "lines",
    ["f = credit.jit(device=True)(f)", "register_jitable(f)", "overload(f)(lambda x: lambda x: STEP)"],
)
def test_a_helper_may_keep_a_value_that_has_since_been_put_back(lines):
    with passing_extensions():
        names = define(CALLING.format(lines))
        assert key_of(names["make"]())
        for step in (2, 1):
            names["STEP"] = step
            assert key_of(names["make"]()) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("make(8)", "make(object())"),
        ("settings.OFFSET + Mode", "helper(settings) + Mode"),
        ("max_registers=32", "cache=False"),
        ("max_registers=32", "debug=True, opt=False"),
        ("max_registers=32", "link=['more.cu']"),
    ],
)
def test_what_cannot_be_keyed_is_not_kept(old, new):
    assert key_of(define(KERNEL.replace(old, new))["kernel"]) is None


def test_nor_is_a_helper_that_may_have_been_compiled_with_other_values():
    names = define()
    assert key_of(names["kernel"])
    names["STEP"] = 9
    assert key_of(names["make"](8)) is None


COMPILE_ASIDE = {
    "for its PTX": lambda names: names["make"]().ptx(np.zeros(1, np.float32)),
    "by Numba": lambda names: names["f"]._dispatcher.compile_device((float32,)),
}


@pytest.mark.parametrize("way", COMPILE_ASIDE)
def test_nor_one_that_had_other_values_only_while_it_was_compiled(way):
    names = define(CALLING.format("f = credit.jit(device=True)(f)"))
    assert key_of(names["make"]())
    before, names["STEP"] = names["STEP"], 9
    with workarounds.compiling_for((9, 0, "")):
        COMPILE_ASIDE[way](names)
    names["STEP"] = before
    assert key_of(names["make"]()) is None


@pytest.mark.parametrize(
    "lines", ["f = credit.jit(device=True)(f)", "from numba import cuda; f = cuda.jit(f, device=True)"]
)
def test_a_helper_that_keeps_its_values_serves_any_number_of_kernels(lines):
    names = define(CALLING.format(lines))
    for dtype in (np.float32, np.float64):
        names["make"]().ptx(np.zeros(1, dtype))
        assert key_of(names["make"]())


def test_every_kind_of_shipped_kernel_has_a_key(monkeypatch):
    keys = []
    with installed() as fake:
        blank = device.binary_of

        def note(source, arguments, arch):
            keys.append(cache_key.cache_key(source, *compiler.compilation_key(arguments, arch)))
            return blank(source, arguments, arch)

        monkeypatch.setattr(device, "binary_of", note)
        x, half = fake.array((4, 72)), fake.array((16, 16), np.float16)
        credit.value_and_grad(ops.cross_entropy)(x, fake.array((4,), np.int64))
        ops.attention_block(half, fake.array((48, 16), np.float16), half, 1, "tile")
        monkeypatch.undo()
    assert len(set(keys)) >= 7 and None not in keys


def test_a_second_definition_compiles_nothing(monkeypatch, folder):
    def binary():
        kernel = define()["kernel"]
        return compiler.binary_of(kernel._source, kernel._take((np.zeros(1, np.float32),))[0], "sm_90a")

    first = binary()
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert binary().cubin.startswith(b"\x7fELF")  # compiled again, which mends the entry
    monkeypatch.setattr(compiler, "Compiled", None)
    assert (binary().entry, len(binary().cubin) > 1000) == (first.entry, True)
    assert first.entry == "_ZN6credit6kernelEv"


@pytest.mark.parametrize(("dtype", "compilations"), [(np.float32, 1), (np.float16, 2)])
def test_another_nvrtc_matters_to_the_kernels_that_used_it(monkeypatch, dtype, compilations):
    def divide(x):
        x[0] = x[0] / x[1]

    compiled = []
    for stamp in ("old", "old", "new", "new"):
        monkeypatch.setattr(compiler, "library_stamp", lambda name, stamp=stamp: stamp)
        kernel = credit.jit(divide)
        compiler.binary_of(kernel._source, kernel._take((np.zeros(2, dtype),))[0], "sm_90a")
        compiled += kernel._source.compiled
    assert len(compiled) == compilations


def test_a_kernel_has_the_lines_of_its_macros():
    ptx = ops.softmax.ptx(np.zeros((2, 64), np.float32))
    assert ".entry _ZN6credit7softmaxEv(" in ptx and "emit/row_slice.py" in ptx and ".loc" in ptx


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:70],
        lambda data: data[:-1] + b"?",
        lambda data: data.replace(b"1}", b"2}"),
    ],
)
def test_a_damaged_entry_is_a_miss(folder, damage):
    disk_cache.write(KEY, {"n": 1}, b"cubin\n")
    assert disk_cache.read(KEY) == ({"n": 1}, b"cubin\n")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert disk_cache.read(KEY) is None


def test_an_entry_under_another_name_is_a_miss(folder):
    disk_cache.write(KEY, {}, b"cubin")
    (entry,) = folder.iterdir()
    entry.rename(str(entry).replace(KEY, "cd" * 32))
    assert disk_cache.read("cd" * 32) is None


def test_a_folder_that_cannot_be_written(folder):
    folder.write_text("a file is in its way")
    disk_cache.write(KEY, {}, b"cubin")
    assert disk_cache.read(KEY) is None and disk_cache.usage() == (0, 0)


def test_a_folder_in_a_home_that_does_not_exist(monkeypatch):
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", "~nobody-at-all/kernels")
    disk_cache.write(KEY, {}, b"cubin")
    assert disk_cache.read(KEY) is None


def test_an_entry_that_cannot_be_removed_does_not_lift_the_bound(monkeypatch, folder):
    disk_cache.write(KEY, {}, bytes(1000))
    os.utime(next(folder.iterdir()), (0, 0))
    (stuck := folder / f"{'cd' * 32}.kernel1").mkdir()
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 0)
    disk_cache.write("ef" * 32, {}, bytes(1000))
    assert list(folder.iterdir()) == [stuck]


def test_the_least_recently_used_go_and_other_files_stay(monkeypatch, folder):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 3500)
    keys = [f"{number:064x}" for number in range(4)]
    for age, key in enumerate(keys[:3]):
        disk_cache.write(key, {}, bytes(1000))
        os.utime(next(folder.glob(f"{key}*")), (age, age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    disk_cache.read(keys[0])
    disk_cache.write(keys[3], {}, bytes(1000))
    assert [bool(disk_cache.read(key)) for key in keys] == [True, False, True, True]
    assert disk_cache.clear().entries == 3 and [each.name for each in folder.iterdir()] == ["notes.txt"]


def test_readers_never_see_half_an_entry():
    def write_and_read(number):
        disk_cache.write(KEY, {}, bytes([number]) * 200_000)
        return len(set(disk_cache.read(KEY)[1]))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, range(64))) == {1}


PROGRAM = """
import sys
import numpy as np
from credit_numba import ops
from credit_numba.gpu import compiler
if sys.argv[1] == "warm":
    compiler.Compiled = None
x = np.random.default_rng(0).standard_normal((4, 5000), np.float32)
np.testing.assert_allclose(ops.softmax(x), np.exp(x) / np.exp(x.astype(float)).sum(1, keepdims=True), 1e-5)
"""


@pytest.mark.gpu
def test_eight_processes_fill_an_empty_cache_for_a_ninth():
    processes = [subprocess.Popen([sys.executable, "-c", PROGRAM, "cold"]) for _ in range(8)]
    assert [each.wait() for each in processes] == [0] * 8 and disk_cache.usage().entries == 1
    subprocess.run([sys.executable, "-c", PROGRAM, "warm"], check=True)
