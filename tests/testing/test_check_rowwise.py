import numpy as np
import pytest
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba import ops
from credit_numba.intrinsics import cluster
from credit_numba.rowwise.targets.numpy.function import NumpyFunction
from credit_numba.testing import In, Out, check_rowwise

SMALL = credit.Schedule(cluster=2, threads=32)
centre = credit.rowwise(lambda x: x - x.mean())


def centred(x):
    return x - x.mean(-1, keepdims=True)


def printed_case(error):
    return eval(error.__notes__[-1].partition("replay=")[2])


@pytest.fixture(autouse=True)
def no_numpy_route(monkeypatch):
    monkeypatch.delattr(NumpyFunction, "__call__")


def test_awkward_values(backend):
    @credit.rowwise
    def softmax(x):
        e = np.exp(x - x.max())
        return e / e.sum(), x.max()

    def expected(x):
        e = np.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True), x.max(-1)

    check_rowwise(softmax, expected, values="all", examples=6 if backend == "gpu" else 15, backend=backend)


def test_shared_and_per_row_arrays_scalars_and_keywords(backend):
    def affine(x, weight, bias, scale, *, shift):
        return x * weight * scale + bias + shift

    arguments = In(..., "N"), In("N", dtype=np.float32), In(..., 1), st.floats(1, 2)
    options = {"keywords": {"shift": 3.0}, "sizes": {...: (2,)}, "examples": 4, "backend": backend}
    check_rowwise(credit.rowwise(affine), affine, *arguments, **options)


def test_a_gradient_that_cancels_in_narrow_rows_is_no_failure():
    def expected(x, dy, gamma):
        scale = (x.var(-1, keepdims=True) + 1e-5) ** -0.5
        h, u = centred(x) * scale, dy * gamma
        return scale * (centred(u) - h * (u * h).mean(-1, keepdims=True))

    arguments = In(..., "N"), In(..., "N"), In("N")
    options = {"sizes": {"N": [1, 2, 3]}, "schedule": credit.Schedule(1, 32), "examples": 40}
    check_rowwise(ops.layer_norm_backward, expected, *arguments, **options)


def test_a_one_pass_variance_fails_only_at_a_large_offset():
    variance = credit.rowwise(lambda x: (x * x).mean() - x.mean() ** 2)
    options = {"sizes": {"N": 50, ...: ()}, "schedule": SMALL, "dtypes": np.float32, "examples": 5}
    check_rowwise(variance, lambda x: x.var(-1), **options)
    check_rowwise(credit.rowwise(lambda x: x.var()), lambda x: x.var(-1), values="offset", **options)
    with pytest.raises(AssertionError, match="in norm"):
        check_rowwise(variance, lambda x: x.var(-1), values="offset", **options)


def test_a_wrong_value_shrinks_and_replays():
    forgets_the_tail = credit.rowwise(lambda x: x - np.where(credit.columns(x) < 20, x, 0).sum() / len(x))
    with pytest.raises(AssertionError, match="the result is off by") as found:
        check_rowwise(forgets_the_tail, centred)
    case = printed_case(found.value)
    assert (case["sizes"], case["schedule"]["cluster"]) == ({"...": (), "N": 21}, 1)
    with pytest.raises(AssertionError) as replayed:
        check_rowwise(forgets_the_tail, centred, replay=case)
    assert str(replayed.value) == str(found.value)
    check_rowwise(centre, centred, replay=case)


def test_a_race_that_needs_a_cluster_shrinks_to_two_blocks(monkeypatch):
    monkeypatch.setattr(cluster.wait, "meaning", lambda: None)
    with pytest.raises((credit.RaceError, credit.DeadlockError)) as found:
        check_rowwise(centre, centred)
    case = printed_case(found.value)
    assert (case["sizes"]["N"], case["schedule"]["cluster"]) == (1, 2)


def test_capacity_runs_both_sides_of_the_limit(backend):
    schedule, widths = credit.Schedule(cluster=1, threads=32, keep="registers"), set()

    def expected(x):
        widths.add(x.shape[-1])
        return centred(x)

    def fits(width):
        try:
            return bool(centre.schedule(np.empty(width, np.float32), schedule=schedule))
        except ValueError:
            return False

    options = {"dtypes": np.float32, "layouts": "dense", "sizes": {...: ()}, "backend": backend}
    check_rowwise(centre, expected, schedule=schedule, capacity=True, examples=15, **options)
    assert max(widths) - min(widths) <= 2
    assert set(map(fits, widths)) == {True, False}


def test_another_architecture():
    check_rowwise(centre, centred, simulator={"arch": "sm_80"}, examples=4)
    with pytest.raises(ValueError, match="sm_80 allows clusters of at most 1"):
        check_rowwise(centre, centred, simulator={"arch": "sm_80"}, schedule=SMALL)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((centred, centred), {}, "decorated with credit.rowwise"),
        ((centre, centre), {}, "plain NumPy function"),
        ((centre, centred, Out("N")), {}, "returns its results"),
        ((centre, centred, In("N"), In("N")), {}, "too many positional arguments"),
        ((centre, centred, In("width")), {"capacity": True}, "capacity draws the size 'N'"),
        ((centre, centred), {"schedule": 4}, "schedule is 4"),
        (
            (centre, centred),
            {"values": "nan", "sizes": {...: ()}, "examples": 2},
            "no case tested the result",
        ),
    ],
)
def test_misuse(arguments, options, message):
    with pytest.raises(credit.CreditError, match=message):
        check_rowwise(*arguments, **options)


def test_rows_of_other_lengths_under_the_schedules_that_suit_their_steps():
    picked = credit.rowwise(lambda x, p: np.sort(x)[-3:] * np.cumsum(p).max())

    def reference(x, p):
        return np.sort(x)[..., -3:] * np.cumsum(p, -1).max(-1, keepdims=True)

    rows = In(..., "N"), In(..., "K")
    check_rowwise(picked, reference, *rows, sizes={...: (), "N": 50}, values="ties", examples=3)


def test_a_reference_that_breaks_ties_another_way_is_told_so():
    order, options = credit.rowwise(lambda x: np.argsort(x)), {"values": "ties", "sizes": {"N": 40}}
    check_rowwise(order, lambda x: np.argsort(x, kind="stable"), examples=2, **options)
    case = {"sizes": {"...": (), "N": 40}, "dtype": "float32", "data": 0, "interleaving": 0, "schedule": {}}
    case["arguments"] = {"x": {"values": "ties", "layout": "dense"}}
    with pytest.raises(AssertionError, match='kind="stable"'):
        check_rowwise(order, lambda x: np.argsort(-x, kind="stable")[..., ::-1], replay=case, **options)
