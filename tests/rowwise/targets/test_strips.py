"""Kernels in which a cluster takes a strip of strided rows."""

import pickle

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import Schedule, ops
from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import blank
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.rowwise.runtime.write_condition import SKIP_WRITES
from credit_numba.testing import assert_close
from tests.cases.forms import FORMS
from tests.support.compare import BFLOAT16
from tests.support.fake_driver import fake  # noqa: F401
from tests.support.strips import by_columns, check_form

F4, F8 = np.float32, np.float64
ONE_BLOCK = Schedule(1, 32, strip=16)
IN_A_CLUSTER = Schedule(2, 32, "registers", strip=8)
SPLIT = Schedule(1, 32, split=2, strip=8)


def normal(*shape, dtype=F4):
    return by_columns(np.random.default_rng(0).standard_normal(shape).astype(dtype))


def softmax_reference(x, axis=-1):
    powers = np.exp(x.astype(F8) - x.astype(F8).max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("name", "width", "repeats", "dtype", "schedule", "offset"),
    [
        ("softmax", 37, 4, F4, Schedule(2, 64, "registers", strip=8), 0),
        ("softmax_with_grad", 21, 4, BFLOAT16, Schedule(2, 32, "shared", "barrier", strip=4), 0),
        ("pearson_backward", 21, 1, F8, Schedule(2, 32, split=2, strip=4), 0),
        ("cross_entropy_with_grad", 3, 24, F4, Schedule(1, 64, strip=64), 1),  # a line of two warps
        ("layer_norm_with_grad", 11, 12, F4, Schedule(2, 32, "shared", strip=8), 0),  # three strips a cluster
        ("rms_norm_with_grad", 5, 23, BFLOAT16, Schedule(1, 128, "registers", strip=64), 0),
    ],
)
def test_ops(backend, name, width, repeats, dtype, schedule, offset):
    check_form(FORMS[name], width, repeats, dtype, schedule, offset)


def test_a_strip_kernel_assembles_with_wide_global_accesses_and_no_local_memory():
    x = np.empty((16, 150, 64, 64), F4)
    ptx = ops.softmax.ptx(x, 1, schedule=Schedule(keep="shared"), arch="sm_80")
    assert "ld.global.v4" in ptx and "st.global.v4" in ptx and ".local" not in ptx


@pytest.mark.parametrize("split", [3, 19])
def test_many_parts_of_several_strips(backend, split):
    """Of 19 parts, each line loads 16 at once. Only the first part writes a per-row result."""
    x, schedule = normal(35, 40), Schedule(1, 32, split=split, strip=32)
    assert_close(ops.softmax(x, schedule=schedule), softmax_reference(x))
    spread = credit.rowwise(lambda x: np.abs(x - x.mean()).max())
    deviations = np.abs(x - x.mean(-1, F8, keepdims=True))
    assert_close(spread(x, schedule=schedule), deviations.max(-1))


@pytest.mark.parametrize("width", [16, 45, 63])
def test_batches_of_every_size_in_a_row_that_runs_backwards(backend, width):
    """A thread's columns are 16 at a time, then 8, and then the rest."""
    x = normal(7, width)[:, ::-1]
    assert_close(ops.softmax(x, schedule=Schedule(1, 32, "reread", strip=32)), softmax_reference(x))


@pytest.mark.parametrize("dtype", [BFLOAT16, F4, F8])
def test_tiles_are_copied_asynchronously_if_their_vectors_fill_a_word(backend, dtype):
    x, y, schedule = normal(9, 43), normal(9, 43, dtype=dtype), Schedule(1, 32, "shared", retain=2, strip=8)
    op = credit.rowwise(lambda x, y: x * y - (x + y).sum())
    terms = x.astype(F8), y.astype(F8)
    expected = np.multiply(*terms) - np.add(*terms).sum(-1, keepdims=True)
    assert_close(op(x, y, schedule=schedule), expected)
    assert ("ld.global.u16" in op.ptx(x, y, schedule=schedule)) == (dtype == BFLOAT16)


@pytest.mark.parametrize(
    "schedule",
    [
        Schedule(2, 128, "reread", strip=8, online=True),
        Schedule(1, 64, split=5, strip=16, online=True),
        Schedule(1, 32, "shared", strip=32, online=True),
    ],
)
def test_online_sums_move_once_among_lanes_warps_and_parts(backend, schedule):
    x = normal(12, 95)
    x[1] += np.linspace(-200, 200, 95, dtype=F4)
    x[2] += 1000
    assert_close(credit.rowwise(lambda x: x.var())(x, schedule=schedule), x.var(-1, F8))
    x[3, :90] = -np.inf
    assert_close(ops.softmax(x, schedule=schedule), softmax_reference(x))


def entropy(x):
    powers = np.exp(x - x.max())
    shares = powers / powers.sum()
    return -(shares * np.log(shares)).sum(), shares


def needs_two_rows(x):
    """Its last pass uses both `x` and `powers`, so registers keep only `x`."""
    powers = np.exp(x - x.max())
    return powers.sum(), x * powers / powers.sum()


def weighs_by_column(x):
    centred = (x - x.mean()) * np.arange(1, 24)
    return np.argmax(centred), centred / np.abs(centred).max() + x[3]


@pytest.mark.parametrize("function", [entropy, needs_two_rows, weighs_by_column])
def test_computed_rows_stay_in_registers(backend, function):
    """Some threads have a last column, which is computed again, and some have no rows."""
    x = normal(12, 23)
    results = credit.rowwise(function)(x, schedule=Schedule(1, 32, "registers", strip=32))
    for found, *rows in zip(results, *map(function, x.astype(F8)), strict=True):
        assert_close(found, np.array(rows))


def test_softmax_in_registers_takes_each_exponential_once():
    x, schedule = np.empty((64, 128), F4), Schedule(1, 32, "registers", strip=8)
    assert ops.softmax.ptx(x, 0, schedule=schedule).count("ex2.") == 4 * (3 + 2)  # the fourth may be missing


@pytest.mark.parametrize(("stride", "is_short"), [(2**31 - 16, True), (2**31, False), (-(2**31) - 16, False)])
def test_long_strides_are_multiplied_in_64_bits(stride, is_short):
    x = blank((64, 3), np.dtype(F4))._replace(strides=(4, stride))
    assert ("madc.hi.s32" in ops.softmax.ptx(x)) == is_short


@pytest.mark.parametrize(
    ("run", "dtype", "schedule"),
    [
        (3, F4, Schedule(1, 32, "registers", strip=4)),
        (9, F8, Schedule(2, 64, "shared", strip=16)),
        (19, BFLOAT16, Schedule(1, 32, "reread", strip=32)),
        (10, F4, Schedule(4, 96, "reread", "barrier", strip=16, online=True)),
        (7, F4, Schedule(1, 64, split=3, strip=8, online=True)),
        (40, F4, Schedule(2, 32, split=2, strip=64)),
    ],
)
def test_a_strip_fits_a_short_run(backend, run, dtype, schedule):
    function = credit.rowwise(lambda x: ((x - x.mean()) / x.std(), x.max()))
    x = np.random.default_rng(0).standard_normal((3, 53, run))
    exact = (x := x.astype(dtype)).astype(F8)
    scores, largest = function(x, axis=1, schedule=schedule)
    assert function.schedule(x, axis=1, schedule=schedule).strip == schedule.strip
    assert_close(scores, (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True))
    assert (largest == exact.max(1)).all()


@pytest.mark.parametrize("schedule", [Schedule(2, 32, strip=8), Schedule(1, 64, split=2, strip=8)])
def test_an_unusual_row_in_a_short_run(backend, schedule):
    x = np.random.default_rng(0).standard_normal((3, 53, 5), F4)
    x[1, :, -1] *= F4(1e30)
    expected = x / np.sqrt((x.astype(F8) ** 2).mean(1, keepdims=True) + 1e-6)
    assert_close(ops.rms_norm(x, eps=1e-6, axis=1, out=x, schedule=schedule), expected)


def test_many_blocks_fold_each_row_once(assembled_once):
    x = normal(8, 130)
    with credit.simulate(seed=2):
        assert_close(ops.softmax(x, schedule=Schedule(8, 32, "reread", strip=8)), softmax_reference(x))


@pytest.mark.parametrize("schedule", [ONE_BLOCK, IN_A_CLUSTER, SPLIT])
def test_unusual_rows_are_rescaled_in_place_and_leave_their_neighbours_alone(schedule):
    usual = normal(12, 19)
    x = by_columns(usual)
    x[1] *= F4(1e30)
    x[6, 3] = np.nan
    exact = x.astype(F8) / np.sqrt((x.astype(F8) ** 2).mean(-1, keepdims=True) + 1e-6)
    with credit.simulate(seed=3):
        for each in (x, usual):
            ops.rms_norm(each, eps=1e-6, out=each, schedule=schedule)
    assert_close(x, exact)
    others = np.delete(np.arange(12), [1, 6])
    assert x[others].tobytes() == usual[others].tobytes()


@pytest.mark.parametrize("schedule", [IN_A_CLUSTER, SPLIT])
def test_an_unusual_row_counts_once_in_a_weights_gradient(schedule):
    x, weight = normal(20, 9), np.linspace(1, 2, 9, dtype=F4)
    x[9] *= F4(1e30)
    upstream = by_columns(x[::-1] / abs(x[::-1]).max(-1, keepdims=True))
    expected = (upstream * x.astype(F8) / np.sqrt((x.astype(F8) ** 2).mean(-1, keepdims=True) + 1e-6)).sum(0)
    with credit.simulate(seed=4):
        found = credit.grad(ops.rms_norm, "weight")(x, weight, eps=1e-6, upstream=upstream, schedule=schedule)
    assert_close(found, expected)


@pytest.mark.parametrize("schedule", [ONE_BLOCK, SPLIT])
def test_indices_slices_and_rows_of_other_lengths(schedule):
    function = credit.rowwise(lambda x, y: (x[1:] - x[:-1] + y[x.argmax()], x[::-1] * x[2], x.argmin()))
    x, y = normal(6, 2, 13), np.ascontiguousarray(normal(6, 2, 13)[::-1])
    with credit.simulate(seed=5):
        differences, reversed_, lowest = function(x, y, schedule=schedule)
    assert_close(differences, np.diff(x.astype(F8)) + np.take_along_axis(y, x.argmax(-1)[..., None], -1))
    assert_close(reversed_, x[..., ::-1].astype(F8) * x[..., 2:3])
    np.testing.assert_array_equal(lowest, x.argmin(-1))


def test_random_numbers_follow_the_rows_logical_order():
    function = credit.rowwise(lambda x, seed: x * 0 + credit.default_rng(seed).random(x.shape))
    x = normal(4, 3, 5)
    with credit.simulate():
        assert function.schedule(x, 7).strip
        np.testing.assert_array_equal(
            function(x, 7, schedule=ONE_BLOCK), function(np.ascontiguousarray(x), 7)
        )


@pytest.mark.parametrize("is_skipped", [False, True])
def test_a_flag_skips_the_writes(is_skipped):
    function, x, y = impl(ops.softmax), normal(40, 5), by_columns(np.zeros((40, 5), F4))
    with credit.simulate():
        function.run({"x": x, "axis": -1, SKIP_WRITES: np.array(is_skipped)}, IN_A_CLUSTER, y)
    assert_close(y, softmax_reference(x) * (not is_skipped))


def chosen(shape, axis, dtype=F4, **fields):
    """For arrays that have no memory."""
    return ops.softmax.schedule(blank(shape, np.dtype(dtype)), axis, schedule=Schedule(**fields))


def test_strips_are_chosen_by_the_strides():
    assert chosen((4096, 4096), 1).strip is None
    tall, images = chosen((16384, 16384), 0), chosen((16, 150, 256, 256), 1)
    assert (tall.strip, tall.cluster, tall.retain) == (32, 16, 1)  # whole lines, and one read
    assert images.strip >= 32 and (images.cluster, images.retain) == (1, 1)
    few = chosen((2**22, 8), 0)
    assert few.strip == 8 and few.split * few.cluster >= 132
    assert chosen((16384, 16384), 0, **vars(tall)) == tall == pickle.loads(pickle.dumps(tall))


def test_what_a_strip_cannot_do_is_left_to_rows():
    x = normal(64, 64)
    assert credit.rowwise(lambda x: np.sort(x)).schedule(x).strip is None
    assert chosen((64, 64), 0, batch_invariant=True).strip is None
    assert chosen((64, 64), 0, rows_per_block=1).strip is None
    assert chosen((40000, 64), 0, cluster=1, keep="shared").strip is None


def test_strided_rows_fit_in_as_many_registers_as_dense_ones():
    x, schedule = normal(3, 301), Schedule(threads=32, keep="registers", rows_per_block=4)
    with credit.simulate():
        assert_close(ops.softmax(x, schedule=schedule), softmax_reference(x))


def test_a_graph_captures_tall_strips_that_have_their_out(fake):  # noqa: F811
    side = fake.stream()
    x, y = [fake.array((2**18, 64), stream=side) for _ in range(2)]
    ops.softmax(x, 0)
    assert len(fake.launches) > 1
    ops.softmax(x, 0, out=y)
    fake.forget()
    fake.capturing.add(side)
    ops.softmax(x, 0, out=y)
    assert [each.is_captured for each in fake.launches] == [True] and not fake.loads


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"strip": 3}, "use a power of two, from 2"),
        ({"strip": 8, "rows_per_block": 2}, "leave one of them out"),
        ({"strip": 8, "batch_invariant": True}, "leave out strip or batch_invariant"),
        ({"strip": 256, "threads": 32}, "64 threads wide.*use a narrower strip"),
        ({"strip": 256, "cluster": 1, "keep": "shared"}, "shared memory.*a narrower strip"),
        ({"strip": 256, "cluster": 1, "keep": "registers"}, "columns, over the limit of 32"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(ArgumentError, match=message):
        chosen((4096, 4096), 0, **fields)


def test_a_sort_refuses_a_strip():
    with pytest.raises(ArgumentError, match="leave out strip"):
        credit.rowwise(lambda x: np.sort(x)).schedule(normal(8, 8), schedule=ONE_BLOCK)


def test_explain_names_the_strips():
    report = str(ops.softmax.explain(np.empty((512, 512), F4), 0))
    assert "neighbouring rows together" in report and "strips of 32, cluster 1, " in report


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((16384, 1024), 0, F4), ((4, 150, 64, 64), 1, BFLOAT16), ((3, 21, 65, 65), 1, F4), ((2**20, 12), 0, F4)],
)
def test_the_chosen_strips(shape, axis, dtype):
    x = np.random.default_rng(0).standard_normal(shape, F4).astype(dtype)
    assert_close(ops.softmax(x, axis), softmax_reference(x, axis))


@pytest.mark.gpu
def test_the_chosen_strips_with_column_sums():
    check_form(FORMS["layer_norm_with_grad"], 192, 40_000, F4, None)


@pytest.mark.gpu
def test_offsets_past_32_bits():
    torch = pytest.importorskip("torch")
    x = torch.randn(2**12 + 1, 2**20, dtype=torch.bfloat16, device="cuda")
    found = ops.softmax(x, 0)[:, -64:].float().cpu().numpy().astype(BFLOAT16)
    assert_close(found, softmax_reference(x[:, -64:].float().cpu().numpy(), 0))


@pytest.mark.gpu
def test_strides_past_32_bits():
    torch = pytest.importorskip("torch")
    x = torch.empty(3, 2**29 + 4, device="cuda")[:, :64].normal_()
    assert_close(ops.softmax(x, 0).cpu().numpy(), softmax_reference(x.cpu().numpy(), 0))
