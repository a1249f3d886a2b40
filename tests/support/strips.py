"""Arrays whose rows are strided, and neighbours in memory."""

import numpy as np

from credit_numba.kernel.buffer import aligned_empty


def by_columns(array, offset=0):
    """A copy in Fortran order, `offset` elements past an aligned address."""
    copy = aligned_empty((array.size + offset,), array.dtype)[offset:].reshape(array.shape[::-1]).T
    copy[...] = array
    return copy


def repeated(form, sample, repeats, offset=0):
    """The sample's rows so many times over, in Fortran order."""
    arrays = {
        name: each if form.roles[name] == "C" else np.concatenate([each] * repeats)
        for name, each in sample.items()
    }
    return {name: by_columns(each, offset) if each.ndim == 2 else each for name, each in arrays.items()}


def check_form(form, width, repeats, dtype, schedule, offset=0):
    sample = form.sample(width, dtype)
    arrays = repeated(form, sample, repeats, offset)
    assert form.op.schedule(**form.named(arrays), schedule=schedule).strip
    results = form(arrays, schedule=schedule)
    pairs = zip(results, form.expected(sample, repeats), strict=True)
    form.check(
        results, [one if one.shape == each.shape else np.concatenate([one] * repeats) for each, one in pairs]
    )
