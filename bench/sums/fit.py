"""Fits the model to the sweep's `FIT` points, and judges it among the schedules that were timed."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import least_squares

from bench.harness import markdown
from bench.ops.jobs import Job
from bench.sums.points import FIT, HELD_OUT, plan_of
from bench.sums.results import Results
from credit_numba.cost import devices, persistent
from credit_numba.rowwise.runtime.plan import Plan
from credit_numba.rowwise.targets.cuda.schedule.features import features_of, persistent_features_of

PROFILE = devices.reference().profile
# How firmly the constants are held near their first guesses, and how much more the likely choices count.
_PRIOR, _FOCUS = 0.06, 4


def _predictor(results: Results, job: Job) -> tuple[np.ndarray, Callable[[persistent.Constants], np.ndarray]]:
    seconds = results.seconds(job)
    plan = plan_of(job)
    problem = plan.problem
    variants = [Plan(plan.compilation, plan.target, each, plan.source_of).variant for each in seconds]
    features = features_of(problem, variants, PROFILE.limits)
    extra = persistent_features_of(problem, variants, PROFILE)
    return np.array([*seconds.values()]), lambda k: persistent.estimate(features, extra, PROFILE, k).seconds


def fit(results: Results) -> persistent.Constants:
    points, guesses = [_predictor(results, job) for job in FIT], np.log(persistent.Constants())

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        constants = persistent.Constants(*np.exp(logarithms))
        errors = []
        for times, predict in points:
            predicted = predict(constants)
            # A schedule matters if it is quick, or if the model thinks so.
            weights = np.minimum(1, times.min() / np.minimum(times, predicted)) ** _FOCUS
            errors.append(np.log(predicted / times) * weights)
        return np.concatenate([*errors, _PRIOR * (logarithms - guesses)])

    found = least_squares(residuals, guesses).x
    return persistent.Constants(*(float(f"{value:.3g}") for value in np.exp(found)))


def report(results: Results, constants: persistent.Constants) -> str:
    def row(job: Job) -> list[str]:
        times, predict = _predictor(results, job)
        chosen = times[predict(constants).argmin()]
        cells = f"{1e6 * chosen:,.1f}", f"{1e6 * times.min():,.1f}", f"{chosen / times.min() - 1:.1%}"
        return [job.name, str(len(times)), *cells]

    header = "backward pass", "schedules timed", "chosen, µs", "best, µs", "loss"
    sections = {
        name: markdown.table(header, [row(job) for job in jobs if results.seconds(job)])
        for name, jobs in (("Fitted", FIT), ("Held out", HELD_OUT))
    }
    failures = sum(bool(trial.failure) for trials in results.trials.values() for trial in trials)
    preamble = f"bfloat16, on {results.environment['card']}. {failures} schedules failed or were wrong."
    return markdown.document("Kernels with column sums", preamble, sections)
