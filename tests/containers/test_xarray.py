"""DataArrays, against xarray's own arithmetic."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError
from tests.support.routes import without_kernels  # noqa: F401

xr = pytest.importorskip("xarray")

COORDS = {"time": np.arange(4) * 10, "lat": [1.5, 2.5, 3.5, 4.5], "lon": list("abcd")}
weighted = credit.rowwise(lambda x, w: (x - x.mean()) * w)


def field(*dims, seed=0, name="t"):
    """Every dimension has one length, so only names can tell them apart."""
    data = np.random.default_rng(seed).normal(size=(4,) * len(dims))
    return xr.DataArray(data, {each: COORDS[each] for each in dims}, dims, name)


def assert_same(found, expected):
    assert found.dims == expected.dims
    xr.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("dim", ["time", ("lon", "time"), ["time", "lat", "lon"]])
@pytest.mark.parametrize("dims", [(), ("time",), ("lat",), ("lon", "time"), ("lon", "lat", "time")])
def test_arguments_and_gradients_are_matched_by_name(dim, dims):
    x, w, dy = field("time", "lat", "lon"), field(*dims, seed=1, name="w"), field("lon", "time", seed=2)
    y, (dx, dw) = credit.value_and_grad(weighted, ("x", "w"))(x, w, upstream=dy, dim=dim)
    centred, g = x - x.mean(dim), (dy * w).broadcast_like(x)
    assert_same(y, centred * w)
    assert_same(dx, (g - g.mean(dim)).transpose(*x.dims))
    assert_same(dw, (centred * dy).sum(set(x.dims) - set(dims)).transpose(*dims))
    assert (y.name, dx.name, dw.name) == ("t", "t", "w")


def test_an_ellipsis_is_every_dimension():
    x = field("lat", "time")
    assert_same(weighted(x, 2.0, dim=...), (x - x.mean()) * 2)


def test_the_default_is_the_last_dimension_and_an_argument_may_add_one():
    x, w = field("lat", "time"), field("lon", seed=1)
    assert_same(weighted(x, w), (x - x.mean("time")) * w)
    assert_same(weighted(x, w.values), (x - x.mean("time")) * w.values)


def test_coordinates_of_results_with_other_shapes():
    x = field("time", "lat").assign_coords(season=("time", list("wwss")), height=2.0)
    function = credit.rowwise(lambda x: (x.max(), x[1:], x.reshape(2, 2), x + 0))
    top, later, folded, same = function(x, dim="time")
    xr.testing.assert_identical(top, x.max("time"))
    xr.testing.assert_identical(later, x[1:].drop_vars(["time", "season"]))
    xr.testing.assert_identical(same, x)
    assert folded.dims == ("lat", "time_0", "time_1") and set(folded.coords) == {"lat", "height"}
    assert_same(ops.topk(x, 1, dim="time").values.squeeze("time"), top)


def test_stacked_dimensions_and_attributes():
    x = field("time", "lat", "lon").stack(cell=("lat", "lon")).assign_attrs(units="K")
    assert_same(ops.logsumexp(x, dim="time"), np.log(np.exp(x).sum("time")))
    assert_same(ops.logsumexp(x), np.log(np.exp(x).sum("cell")))
    assert not ops.softmax(x).attrs
    with xr.set_options(keep_attrs=True):
        assert ops.softmax(x).attrs == {"units": "K"}


def test_labels_and_a_mean_over_rows():
    logits, target = field("lon", "time", "lat"), xr.DataArray([3, 0, 1, 1], {"lat": COORDS["lat"]})
    losses = np.log(np.exp(logits).sum("lon")) - logits.isel(lon=target).drop_vars("lon")
    assert_same(ops.cross_entropy(logits, target, dim="lon", reduction="none"), losses)
    assert_same(ops.cross_entropy(logits, target, dim="lon"), losses.mean())


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_value_per_row_that_lacks_a_dimension(count):
    logits = field("lon", "time", "lat").isel(lat=slice(count))
    target, temperature = xr.zeros_like(logits.lat, int), logits.lat
    losses = np.log(np.exp(logits).sum("lon")) - logits.isel(lon=0, drop=True)
    assert_same(ops.cross_entropy(logits, target, dim="lon", reduction="none"), losses)
    assert_same(ops.filter_logits(logits, temperature, dim="lon"), logits / temperature)


def test_the_gradient_of_such_a_value_has_its_dimensions():
    x, scale = field("lon", "time", "lat"), field("lat", seed=1)
    gradient = credit.grad(credit.rowwise(lambda x, scale: x.sum() * scale, per_row=["scale"]), "scale")
    assert_same(gradient(x, scale, dim="lon"), x.sum(["lon", "time"]))


def test_a_second_derivative():
    cube = credit.rowwise(lambda x: x**3)
    x, u, v = field("time", "lat"), field("lat", seed=1), field("lat", "time", seed=2)
    assert_same(credit.grad(credit.grad(cube))(x, upstream=u, upstream_=v, dim="time"), 6 * x * u * v)


def test_a_function_keeps_its_own_dim():
    x = field("time", "lat")
    assert_same(credit.rowwise(lambda x, dim: x * dim)(x, dim=3), x * 3)


def test_dask_inside_stays_lazy():
    pytest.importorskip("dask.array")
    x, w = field("time", "lat", name=None), field("time", seed=1)
    y = weighted(x.chunk(time=1, lat=2), w, dim="time")
    assert y.chunksizes["time"] == (4,) and y.name is None
    assert_same(y.compute(), (x - x.mean("time")) * w)


def test_refusals():
    x, gradient = field("time", "lat"), credit.grad(ops.softmax)
    for error, message, call in [
        (ArgumentError, "name one or more of", lambda: ops.softmax(x, dim="day")),
        (ArgumentError, "name one or more of", lambda: ops.softmax(x, dim=x.time)),
        (ArgumentError, "each once", lambda: ops.softmax(x, dim=["lat", "lat"])),
        (ArgumentError, "use dim=", lambda: ops.softmax(x, axis=0)),
        (ArgumentError, "use axis=", lambda: ops.softmax(x.values, dim="time")),
        (ArgumentError, "out=", lambda: ops.softmax(x, out=x)),
        (ArgumentError, "xarray.align", lambda: weighted(x, field("lat")[::-1])),
        (ArgumentError, "xarray.align", lambda: gradient(x, upstream=x[::-1])),
        (ArgumentError, "some of its result's", lambda: gradient(x, upstream=field("lon"))),
        (ArgumentError, "one value per row", lambda: ops.cross_entropy(x, x.astype(int))),
        (ArgumentTypeError, "make it a DataArray", lambda: weighted(x, x.values)),
        (ArgumentTypeError, "make it a DataArray", lambda: gradient(x, upstream=x.values)),
        (ArgumentTypeError, "make it a DataArray", lambda: weighted(x, tuple(map(tuple, x.values.tolist())))),
        (ArgumentTypeError, "Dataset", lambda: ops.softmax(x.to_dataset())),
        (ArgumentTypeError, "by position", lambda: ops.group_norm(x, 2)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_refusals_of_dasks_values():
    dask, x = pytest.importorskip("dask"), field("time", "lat")
    lazy = x.chunk().data
    with pytest.raises(ArgumentError, match="unknown size"):
        ops.softmax(xr.DataArray(lazy[lazy[:, 0] > 0]))
    with pytest.raises(ArgumentTypeError, match="w is a Delayed"):
        weighted(x, dask.delayed(2.0))


def test_tensors_take_neither_a_data_array_nor_dim():
    torch = pytest.importorskip("torch")
    with pytest.raises(ArgumentTypeError, match="w holds a tensor and x is Dask's or xarray's"):
        weighted(field("time", "lat"), torch.ones(4), dim="time")
    with pytest.raises(ArgumentTypeError, match="use axis="):
        ops.softmax(torch.ones(2, 4), dim=0)
