"""Errors for what a row function cannot do, pointing at the user's line."""

import sys
import traceback
from pathlib import Path

from credit_numba.errors import RowFunctionError
from credit_numba.location import PACKAGE

INDEX_OUTSIDE = (
    "a row function's index is outside its row, or an integer's exponent is negative; keep an index between "
    "-len(x) and len(x) - 1, as with np.clip or np.where, and raise floats to negative powers"
)
NEEDS_NUMBER = (
    "this needs a Python number, but the value is known only when the kernel runs; use NumPy's "
    "functions, np.take(table, i) for a list's table[i], or credit.fori_loop for range(n)"
)
ARRAY_OR_SCALAR = (
    "{name} is an array to the caller and a scalar in each row, so a test of its type has no one answer; "
    "pass it as [..., 1], or pass a bool to branch on"
)

# Why, and the nearest thing that works. A name with a dot at its end stands for a whole module.
_ADVICE = {
    "numpy.fft. scipy.fft. scipy.fftpack. fftconvolve oaconvolve hilbert welch periodogram": (
        "there is no FFT. Call your array library's outside the row function, and pass the real and "
        "imaginary parts in; for a short filter use np.convolve, and for one frequency x @ np.cos(phase)"
    ),
    "numpy.lib.scimath. angle sort_complex real_if_close roots": (
        "there are no complex numbers. Keep the real and imaginary parts as two rows, "
        "with np.hypot for the size and np.arctan2 for the angle"
    ),
    "unique unique_all unique_counts unique_inverse unique_values mode": (
        "its length would differ between rows. With s = np.sort(x), s[1:] != s[:-1] marks each new value; "
        "to count small integers, use np.bincount with minlength"
    ),
    "intersect1d union1d setdiff1d setxor1d in1d": (
        "its length would differ between rows. Use np.isin, which gives a mask"
    ),
    "argwhere find_peaks argrelmax argrelmin argrelextrema": (
        "its length would differ between rows. Use a mask of bools, with np.argmax for its first column"
    ),
    "scipy.linalg. solve lstsq inv pinv det slogdet cholesky qr tensorsolve tensorinv": (
        "there are no matrix solvers. Use np.polyfit for a fit, write a 2 x 2 system out, "
        "or return the sums and solve outside the row function"
    ),
    "svd svdvals eig eigh eigvals eigvalsh matrix_rank cond matrix_power": (
        "there are no matrix factorisations. Return the matrix and factor it outside the row function, "
        "or write a power iteration with credit.fori_loop"
    ),
    "numpy.polynomial. polyder polyint polymul polyadd polysub polydiv poly vander linregress curve_fit": (
        "of polynomials and fits, np.polyfit, np.polyval and np.convolve work"
    ),
    "trim_zeros": ("its length would differ between rows. Use a mask, or np.polyval for np.poly1d"),
    "numpy.ma.": "there are no masked arrays. Use x[mask], `where=` or the nan* functions",
    "numpy.char. numpy.strings. array2string array_str array_repr save savetxt savez tobytes tofile dump": (
        "the values exist only while the kernel runs. Return them, and format or save them outside"
    ),
    "scipy.optimize. quad solve_ivp odeint": (
        "it would call Python for each row. Write the iteration with credit.while_loop or credit.fori_loop"
    ),
    "scipy.interpolate.": "of interpolations, np.interp works",
    "scipy.signal. scipy.ndimage.": (
        "of filters, np.convolve, np.correlate, a first-order scipy.signal.lfilter, "
        "and reductions over np.lib.stride_tricks.sliding_window_view work"
    ),
    "pearsonr spearmanr": "use np.corrcoef, of scipy.stats.rankdata for Spearman's, which gives no p-value",
    "histogram2d histogramdd": (
        "combine each axis's np.digitize into one number, and count with np.bincount and minlength"
    ),
    "scipy.linalg.norm": "use np.linalg.norm",
    "tolist": "use list(x), or index the row itself",
    "view": "a row may be computed in a wider dtype than its own. Use np.frexp and np.ldexp, or reshape",
    "flat": "use ravel() or reshape(-1)",
    "piecewise": "use np.select or np.where",
    "apply_along_axis apply_over_axes vectorize frompyfunc": (
        "it would call Python for each element or line. Call the function on the whole value, with `axis`"
    ),
    "nextafter spacing": "a row may be computed in a wider dtype than its own. Use np.frexp and np.ldexp",
    "gcd lcm": "write Euclid's algorithm with credit.while_loop",
    "packbits unpackbits": "use << and >>, with a sum over x.reshape(-1, 8)",
    "accumulate": (
        "it is not associative, or has no scan. Those of add, multiply, maximum, minimum, fmax, fmin, "
        "logaddexp and logical_and, _or and _xor work"
    ),
    "reduce": "those of add, multiply, the extremes, logaddexp, hypot, and logical and bitwise ufuncs work",
    "reduceat": "use np.bincount with weights and minlength, or x.reshape(-1, size).sum(1) for equal parts",
}
_REASONS = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
_OTHERWISE = "docs/numpy.md lists what can. Write it with those, or call it outside the row function"


def refusal(reason: str) -> RowFunctionError:
    libraries = [
        Path(str(sys.modules[name].__file__)).parent
        for name in ("numpy", "scipy", "torch")
        if name in sys.modules
    ]
    frames = [
        frame
        for frame in traceback.extract_stack()
        if not any(Path(frame.filename).is_relative_to(folder) for folder in (PACKAGE, *libraries))
    ]
    line = frames[-1]
    return RowFunctionError(f"{line.filename}:{line.lineno}, in {line.name}: {reason}\n    {line.line}")


def unsupported(name: str) -> RowFunctionError:
    """`name` may be qualified, by a module or by a ufunc."""
    modules = [key for key in _REASONS if key.endswith(".") and name.startswith(key)]
    keys = [name, name.rpartition(".")[2], *modules]
    reason = next((_REASONS[key] for key in keys if key in _REASONS), _OTHERWISE)
    return refusal(f"`{name}` cannot be part of a row function: {reason}")


def require_constant(name: str, value: object) -> None:
    if hasattr(type(value), "is_row"):
        raise refusal(
            f"{name} must be known at compile time, and a number passed as an argument is not; "
            "write it out, or take it from a closure"
        )
