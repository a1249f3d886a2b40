"""A warm call must launch exactly what the full path would, and must never stand in for a different call."""

import functools
import gc
import operator
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch.launch_cache import array_keys, shortcuts
from credit_numba.dispatch.launch_cache.recording import Recording, listening
from credit_numba.dispatch.placement import select_backend
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.rowwise.runtime.op_impl import impl
from tests.support.fake_driver import FakeArray, fake  # noqa: F401

# ruff: noqa: F811
HALF = np.float16


@credit.jit
def scale(x, factor, offset):
    if cuda.grid(1) < len(x):
        x[cuda.grid(1)] *= factor


@pytest.fixture
def full_calls(fake, monkeypatch):
    """The fake's arrays get shortcuts as PyTorch's do. It counts the calls that take the full path."""

    def key_and_address(array):
        layout = (
            array.shape,
            array.strides,
            array.dtype,
            array.pointer >> 56,
            array.pointer & 63,
            array.stream,
        )
        return layout, array.pointer

    def allocator(like):
        return functools.partial(
            fake.array, like.shape, like.dtype, like.device, like.owner.stream, like.strides
        )

    address = operator.attrgetter("pointer")
    kind = array_keys.Kind(key_and_address, address, allocator, array_keys._numba_stream, keeps_scratch=True)
    monkeypatch.setattr(array_keys, "array_kind", {FakeArray: kind}.get)
    counted = []
    for module in ("rowwise.function", "dispatch.placement", "ops.pipelined.call"):
        owner = sys.modules[f"credit_numba.{module}"]
        monkeypatch.setattr(owner, "select_backend", lambda named: counted.append(1) or select_backend(named))
    with fake.on(0):
        yield counted


ordered = credit.rowwise(lambda x: np.sort(x))
CALLS = {
    "one kernel": lambda new: ops.softmax(new((8, 4096))),
    "a number and keywords": lambda new: ops.rms_norm(new((8, 64)), eps=1e-3, residual=new((8, 64))),
    "several passes": lambda new: ops.softmax(new((1, 2**24))),
    "a total first and a sum after": lambda new: ops.cross_entropy_with_grad(
        new((8, 64)), new((8,), np.int64)
    ),
    "nested results": lambda new: credit.value_and_grad(ops.layer_norm, ("x", "weight"))(
        new((8, 64)), new((64,)), upstream=new((8, 64))
    ),
    "several ops": lambda new: ops.group_norm(new((2, 4, 8, 8)), 2, new((4,)), activation="silu"),
    "channels last": lambda new: credit.grad(ops.group_norm, ("x", "bias"))(
        new((2, 4, 8), strides=(128, 4, 16)), 2, bias=new((4,)), upstream=new((2, 4, 8))
    ),
    "another axis": lambda new: ops.layer_norm(new((4, 8, 64)), new((8,)), axis=1),
    "axes that need copies": lambda new: ops.softmax(new((4, 8, 64)), (0, 2)),
    "a pipeline": lambda new: ops.mlp(new((8, 64), HALF), new((64, 64), HALF), new((64, 64), HALF), "row"),
    "an input that is its own residual": lambda new: ops.mlp(
        x := new((8, 64), HALF), w := new((64, 64), HALF), w, w_up=w, bias2=new((64,)), residual=x
    ),
    "one array twice": lambda new: ops.layer_norm(new((8, 64)), both := new((64,)), both),
    "out": lambda new: ops.rms_norm(new((8, 64)), out=new((8, 64)), weight=new((64,))),
    "in place": lambda new: ops.softmax(x := new((8, 64)), out=x),
    "out beside a new result": lambda new: ops.quantize_rows(new((8, 64)), out=new((8, 64), np.int8)),
    "tables in scratch": lambda new: ordered(new((2, 2**21))),
    "a kernel": lambda new: scale[2, 32](new((40,)), 0.5, None),
}


def layout_of(result):
    if isinstance(result, tuple):
        return tuple(map(layout_of, result))
    return result and (result.shape, result.strides, result.dtype, result.pointer)


@pytest.mark.parametrize("name", CALLS)
def test_a_shortcut_repeats_the_full_path_at_new_addresses(fake, full_calls, name):
    def observe():
        fake._used, stream = 1 << 40, 0x77
        fake.forget()
        full_calls.clear()
        result = CALLS[name](functools.partial(fake.array, stream=stream))
        return layout_of(result), list(map(repr, fake.launches))  # as text, since NaN is a parameter

    CALLS[name](functools.partial(fake.array, stream=0x77))
    quick = observe()
    assert not full_calls and quick[1]
    shortcuts.forget()
    slow = observe()
    assert slow == quick and full_calls


def test_whatever_a_decision_depends_on_takes_the_full_path_once(fake, full_calls):
    x = fake.array((8, 64))
    views = [FakeArray(x.pointer + 4, (7, 64), x.dtype), FakeArray(x.pointer, (7, 64), x.dtype, (4, 32))]
    calls = [
        *[((each,), {}) for each in (x, *views, fake.array((7, 64)), fake.array((8, 64), HALF))],
        *[((x,), {"eps": eps}) for eps in (1, 1.0, np.float32(1))],
        ((x,), {"schedule": credit.Schedule(threads=32)}),
        *[((x,), {"axis": axis}) for axis in (0, 1, (0,), (1,))],
        ((x, fake.array((8, 64))), {}),
        ((x,), {"residual": fake.array((8, 64))}),
    ]
    for given, named in calls * 2:
        ops.rms_norm(*given, **named)
    assert len(full_calls) == len(calls)
    with pytest.raises(ArgumentError, match="eps"):
        ops.rms_norm(x, eps=-1.0)
    with pytest.raises(ArgumentTypeError, match="axis"):
        ops.rms_norm(x, axis=(1.0,))


def same_as_in_full(fake, call):
    """Whether a call launches and returns, or raises, just what it does with no shortcuts."""

    def observe():
        fake._used = 1 << 40
        fake.forget()
        try:
            outcome = layout_of(call())
        except credit.CreditError as error:
            outcome = repr(error)
        return outcome, list(map(repr, fake.launches))

    quick = observe()
    token = listening.set(Recording())
    try:
        return observe() == quick
    finally:
        listening.reset(token)


@credit.rowwise
def pick_and_compare(x, index, level):
    return np.where(level > 0, x, -x) * np.where(level < 9, 1 / level, x[index]) / x.sum()


LOSS = ops.cross_entropy_with_grad
passes_beta_on = credit.rowwise(lambda x, beta: ops.jsd(x, -x, beta))
# Each with numbers to try in turn, and how many different recordings those need.
NUMBERS = {
    "a checked number": (lambda x, _, n: ops.rms_norm(x, None, n), [1e-6, 0.0, -0.0, 2.5, 1e300], 1),
    "a number passed on": (lambda x, _, n: passes_beta_on(x, n), [0.5, 0.0, 2.0, 1.0, np.nan], 1),
    "a refused number": (lambda x, _, n: ops.rms_norm(x, eps=n), [0.5, -1.0, np.nan, np.inf, 0.25], 1),
    "NumPy's": (lambda x, _, n: ops.rms_norm(x, eps=n), np.float32([0.1, 0.2, -1, 0.3]), 1),
    "flags and a signed zero": (lambda x, _, n: pick_and_compare(x, 3, n), [1.0, 0.0, -0.0, -2.0, 10.0], 1),
    "an index": (lambda x, _, n: pick_and_compare(x, n, 2.0), [0, 63, -64, 64, -65, 5], 1),
    "a label": (lambda x, _, n: ops.cross_entropy(x, n), [0, 63, 64, -1, -100, 5], 1),
    "an integer that grows": (lambda x, _, n: pick_and_compare(x, 3, n), [1, 2**40, -(2**63), 2], 1),
    "zero specialises": (lambda x, y, n: LOSS(x, y, label_smoothing=n), [0.1, 0.0, 0.2, 0.0, 2.0, 1.0], 2),
    "several launches use it": (lambda x, y, n: LOSS(x, y, ignore_index=n, upstream=n / 8), [1, 2, -100], 1),
    "an axis": (lambda x, _, n: ops.softmax(x, n), [0, 1, -1, 0, 2, 1], 3),
    "several ops": (lambda x, _, n: ops.group_norm(x, 2, eps=n), [0.1, 0.2, 0.1, 0.0, -0.0], 4),
}


@pytest.mark.parametrize("name", NUMBERS)
def test_a_shortcut_takes_new_numbers_as_the_full_path_does(fake, full_calls, name):
    call, numbers, recordings = NUMBERS[name]
    x, labels = fake.array((8, 64)), fake.array((8,), np.int64)
    for number in [*numbers, *numbers]:
        assert same_as_in_full(fake, functools.partial(call, x, labels, number)), number
    assert sum(map(len, shortcuts._known.values())) == recordings


def test_an_integer_too_large_for_a_shortcut(fake, full_calls):
    x = fake.array((8, 64))
    for level in (2**70, 1, 2**70, 2**63, 2):
        assert same_as_in_full(fake, functools.partial(pick_and_compare, x, 3, level))


def test_endless_numbers_push_out_no_other_shortcut(fake, full_calls):
    x = fake.array((8, 64))
    ops.softmax(x)
    for step in range(shortcuts._known._capacity + 1):
        ops.rms_norm(x, None, 1 / (step + 1))
    ops.softmax(x)
    assert len(full_calls) == 2


def test_any_order_of_nearly_equal_calls(fake, full_calls):
    """All have one first shape, so each is offered the shortcut of the one before."""
    random, memory = np.random.default_rng(0), fake.array((64, 64))

    def rows(start=0, dtype=np.float32, strides=None, stream=0):
        return FakeArray(memory.pointer + start, (8, 64), np.dtype(dtype), strides, stream)

    arrays = [rows(), rows(), rows(4), rows(1024), rows(2048), rows(4096), rows(8192, HALF)]
    arrays += [rows(8192, strides=(4, 32)), rows(8192, stream=0x77)]
    forms = [
        lambda a, b, c: ops.rms_norm(a, b),
        lambda a, b, c: ops.rms_norm(a, None),
        lambda a, b, c: ops.rms_norm(a, 2.0, b),
        lambda a, b, c: ops.rms_norm(a, b, out=c),
        lambda a, b, c: ops.rms_norm(a, out=c, residual=b),
        lambda a, b, c: ops.layer_norm(a, b, c),
    ]
    # Most are dense and aligned, so that most calls are warm.
    chances = np.array([8, 4, 1, 4, 4, 8, 1, 1, 1]) / 32
    for _ in range(600):
        chosen = [arrays[at] for at in random.choice(len(arrays), 3, p=chances)]
        assert same_as_in_full(fake, functools.partial(forms[random.integers(len(forms))], *chosen))
    assert len(full_calls) < 600 * 3 / 2


def test_an_array_that_is_also_a_default(fake, full_calls):
    usual, other = fake.array((8, 64)), fake.array((8, 64))
    distance = credit.rowwise(lambda x, origin=usual: ((x - origin) ** 2).sum())
    for x in (usual, other, usual, other):
        distance(x)
        assert fake.launches[-1].pointers[:2] == (x.pointer, usual.pointer)
    assert len(full_calls) == 2


def test_a_keyword_is_not_a_position(fake, full_calls):
    line, x, out = credit.rowwise(lambda x, /, a=1.0, *, b=2.0: a * x + b), *map(fake.array, [(8, 64)] * 2)
    line(x, 1.0, b=2.0, out=out)
    with pytest.raises(ArgumentTypeError, match="too many positional"):
        line(x, 1.0, 2.0, out=out)


def test_strings_that_print_alike(fake, full_calls):
    either, x = credit.rowwise(lambda x, text: x.sum() if text else x), fake.array((8, 64))
    assert [either(x, text).shape for text in ("", "''", "")] == [(8, 64), (8,), (8, 64)]


def test_an_index_is_checked_with_no_rows(fake, full_calls):
    summed, x = credit.grad(pick_and_compare, "level"), fake.array((0, 64))
    level = fake.array((64,))
    for index in (3, 3, 64):
        assert same_as_in_full(fake, functools.partial(summed, x, index, level, upstream=x))


def test_one_array_passed_twice_does_not_tie_the_two_together(fake, full_calls):
    x, y = fake.array((8, 64)), fake.array((8, 64))
    for pair in ((x, x), (x, y), (y, x)):
        ops.pearson(*pair)
        assert fake.launches[-1].pointers[:2] == tuple(each.pointer for each in pair)


def test_out_is_checked_in_every_call(fake, full_calls):
    memory, size = fake.array((32, 64)), 8 * 64 * 4

    def rows(start):
        return FakeArray(memory.pointer + size + start, (8, 64), memory.dtype)

    launched = {}
    for start in (2 * size, 0, size, -size, 0, 2 * size):
        assert ops.softmax(rows(0), out=(out := rows(start))) is out
        assert fake.launches[-1].pointers[:2] == (rows(0).pointer, out.pointer)
        assert launched.setdefault(start, repr(fake.launches[-1])) == repr(fake.launches[-1])
    assert len(full_calls) == 2  # apart, and in place
    for start in (64, -64, size - 64, 64 - size):
        with pytest.raises(ArgumentError, match="overlaps"):
            ops.softmax(rows(0), out=rows(start))


def test_an_unused_array_does_not_give_the_stream(fake, full_calls):
    first = credit.rowwise(lambda unused, x: x / x.sum())
    for _ in range(2):
        first(fake.array((64,), stream=0x11), fake.array((8, 64), stream=0x22))
    assert fake.launches[0].stream == fake.launches[1].stream


def test_addresses_have_a_shortcut_and_extensions_have_none(fake, full_calls):
    kernel, x = credit.jit("void(CPointer(float32), CPointer(int32))")(lambda x, at: None), fake.array((4,))
    for address in (64, 128, 256):
        kernel[1, 1](x, address)
    with pytest.raises(ArgumentError, match="at is -1, which is no address"):
        kernel[1, 1](x, -1)
    assert len(full_calls) == 1
    kernel.extensions.append(SimpleNamespace(prepare_args=lambda ty, val, **_: (ty, 8 if val is x else val)))
    kernel[1, 1](x, 512)
    assert [each.arguments for each in fake.launches] == [
        (x.pointer, 64),
        (x.pointer, 128),
        (x.pointer, 256),
        (8, 512),
    ]


def test_an_integer_for_a_declared_float_is_checked_every_time(fake, full_calls):
    declared = credit.jit("void(float32[::1], float32, none)")(scale.py_func)
    declared[2, 32](x := fake.array((40,)), 2, None)
    with pytest.raises(ArgumentError, match="64 bits"):
        declared[2, 32](x, 2**70, None)
    for _ in range(2):
        declared[2, 32](x, rounds_up_once := np.int64(2**60 + 2**36 + 1), None)
        assert fake.launches[-1].arguments[1] == rounds_up_once.astype(np.float32)


def test_a_kernel_takes_new_numbers_and_streams(fake, full_calls):
    x, stream = fake.array((40,)), fake.stream()
    for factor, on in ((2, 0), (-3, 0), (4, stream), (5, fake.stream()), (6, stream), (7, 0)):
        scale[2, 32, on](x, factor, None)
        assert (fake.launches[-1].arguments[1], fake.launches[-1].stream) == (factor, on)
    assert len(full_calls) == 2
    for factor in (2**63, 0.5, 2**63, 3):
        scale[2, 32](x, factor, None)
        assert fake.launches[-1].arguments[1] == factor
    with pytest.raises(ArgumentTypeError, match="grid must be an integer"):
        scale[2.0, 32]


def test_another_current_device(fake, full_calls):
    x = fake.array((8, 64))
    ops.softmax(x)
    with fake.on(1):
        assert ops.softmax(x).pointer >> 56 == x.pointer >> 56
    assert [each.device for each in fake.launches] == [0, 0]


def test_a_library_may_have_its_own_current_device(fake, full_calls, monkeypatch):
    current = [0]
    kind = array_keys.array_kind(FakeArray)._replace(current_device=lambda: current[0])
    monkeypatch.setattr(array_keys, "array_kind", {FakeArray: kind}.get)
    x = fake.array((8, 64))
    for current[0], in_full in ((0, 1), (0, 1), (1, 2), (0, 2)):
        ops.softmax(x)
        assert len(full_calls) == in_full


@pytest.mark.parametrize("name", CALLS)
def test_a_shortcut_keeps_no_array_alive(fake, full_calls, name):
    arrays = []

    def new(shape, dtype=np.float32, strides=None):
        arrays.append(weakref.ref(array := fake.array(shape, dtype, strides=strides)))
        return array

    CALLS[name](new)
    gc.collect()
    assert [each() for each in arrays] == [None] * len(arrays)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy", "numba"])
def test_each_library_on_a_gpu(library, monkeypatch):
    module = cuda if library == "numba" else pytest.importorskip(library)
    to_gpu, to_host = {
        "torch": (lambda x: module.from_numpy(x).cuda(), lambda x: x.cpu().numpy()),
        "cupy": (lambda x: module.asarray(x), lambda x: x.get()),
        "numba": (cuda.to_device, lambda x: x.copy_to_host()),
    }[library]
    shortcuts.forget()
    for seed in range(3):
        x, residual = np.random.default_rng(seed).standard_normal((2, 8, 64), np.float32)
        y, total = map(to_host, ops.rms_norm(to_gpu(x), eps=seed / 2, residual=to_gpu(residual)))
        np.testing.assert_array_equal(total, x + residual)
        np.testing.assert_allclose(
            y, total / np.sqrt((total.astype(float) ** 2).mean(1, keepdims=True) + seed / 2), 1e-5
        )
        scale[2, 32](row := to_gpu(x[0]), seed + 0.5, None)
        np.testing.assert_allclose(to_host(row), x[0] * (seed + 0.5), 1e-6)
        # Later rounds must be warm.
        monkeypatch.setattr(impl(ops.rms_norm), "start", None)
        monkeypatch.setattr(scale, "_take", None)


@pytest.mark.gpu
def test_pytorch_still_sees_a_warm_call():
    torch = pytest.importorskip("torch")
    x = torch.randn(8, 64, device="cuda", requires_grad=True)
    for _ in range(3):
        with torch.no_grad():
            assert not ops.softmax(x).requires_grad
        (gradient,) = torch.autograd.grad(ops.softmax(x)[:, 0].sum(), x)
        torch.testing.assert_close(gradient, torch.autograd.grad(x.softmax(-1)[:, 0].sum(), x)[0])
    x = x.detach()
    torch.testing.assert_close(torch.func.vmap(ops.softmax)(x[None]), x[None].softmax(-1))
    torch.testing.assert_close(ops.softmax(torch._neg_view(x)), (-x).softmax(-1))
    torch.testing.assert_close(
        torch.compile(lambda x: ops.softmax(x), backend="eager", fullgraph=True)(x), x.softmax(-1)
    )
    for count in range(1, 4):
        out = torch.empty_like(x)
        assert ops.softmax(x, out=out) is out and out._version == 1
        torch.testing.assert_close(out, x.softmax(-1))
        torch.testing.assert_close(ops.softmax(out.copy_(x * count), out=out), (x * count).softmax(-1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = ops.softmax(x)
    x.neg_()
    graph.replay()
    torch.testing.assert_close(y, x.softmax(-1))


def test_a_shortcut_holds_only_while_the_outside_values_do(fake, full_calls):
    op, x, paths = credit.rowwise(lambda x: x * factor), fake.array((8, 64)), []
    for factor in (3.0, 3.0, 5.0, 5.0, 3.0):
        full_calls.clear()
        op(x)
        assert fake.launches[-1].arguments[-1] == factor
        paths.append(len(full_calls))
    assert paths == [1, 0, 1, 0, 0]


def test_a_value_that_cannot_be_compared_gets_no_shortcut(fake, full_calls):
    factor = bytearray([3])
    op, x = credit.rowwise(lambda x: x * factor[0]), fake.array((8, 64))
    for factor[0] in (3, 3, 5):
        op(x)
        assert fake.launches[-1].arguments[-1] == factor[0]


def test_a_number_that_shapes_a_result_has_a_shortcut_for_each_answer(fake, full_calls):
    head, x = credit.rowwise(lambda x, k, scale: x[: k // 2] * scale), fake.array((8, 64), HALF, 0)
    for k, scale in ((8, 1.0), (16, 1.0), (9, 2.0), (17, 3.0), (8, 4.0)):
        assert head(x, k, scale).shape == (8, k // 2)
        assert scale in fake.launches[-1].arguments
    assert len(full_calls) == 2
