"""Fits the chooser's constants and its correction to the `fit` part of `bench model`, with no GPU.

The held-out points are never read. It takes about a minute, and rewrites credit_numba/cost/fitted/.
"""

import json
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import least_squares

from bench.harness.fitting import rounded
from bench.harness.results import Results
from bench.harness.suite import require_fittable
from bench.model import points
from credit_numba import Schedule
from credit_numba.cost import correction, devices, model
from credit_numba.cost.bounds import Bounds, Constants
from credit_numba.cost.features import Features
from credit_numba.rowwise.targets.cuda.schedule.candidates import candidates
from credit_numba.rowwise.targets.cuda.schedule.features import features_of

PROFILE = devices.reference().profile
NETWORKS, HIDDEN, STEPS, POINTS_PER_STEP, RIVALS = 12, 24, 2000, 12, 48
# An error that all of a point's schedules share changes no choice, so this much of it is forgiven.
FORGIVEN = 0.6
FOLDS = 4


class Samples(NamedTuple):
    """One entry per timed schedule, point after point."""

    features: Features
    seconds: np.ndarray
    point: np.ndarray  # a position in `points.FIT`

    def where(self, keep: np.ndarray) -> "Samples":
        return Samples(
            Features._make(column[keep] for column in self.features), self.seconds[keep], self.point[keep]
        )

    def groups(self) -> list[np.ndarray]:
        return np.split(np.arange(len(self.point)), np.flatnonzero(np.diff(self.point)) + 1)

    def slowdowns(self) -> np.ndarray:
        return np.concatenate([self.seconds[group] / self.seconds[group].min() for group in self.groups()])

    def regrets(self, predicted: np.ndarray) -> np.ndarray:
        return self.slowdowns()[[group[predicted[group].argmin()] for group in self.groups()]] - 1


def samples_of(results: Results) -> Samples:
    features, seconds, numbers = [], [], []
    for number, point in enumerate(points.FIT):
        problem, timed = point.plan(points.REFERENCE).problem, points.swept_seconds(results, "fit", point)
        variants = [
            each for each in candidates(problem, PROFILE.limits, Schedule()) if each.schedule() in timed
        ]
        features.append(features_of(problem, variants, PROFILE.limits))
        seconds += [timed[each.schedule()] for each in variants]
        numbers += [number] * len(variants)
    return Samples(Features._make(np.concatenate(features, axis=1)), np.array(seconds), np.array(numbers))


def fit_constants(samples: Samples) -> Constants:
    """Robust least squares on the logarithms, with most weight near each point's best schedule."""
    samples = samples.where(samples.slowdowns() < 1.7)
    weights = samples.slowdowns() ** -3
    weights /= np.bincount(samples.point, weights)[samples.point]
    guess = np.log(Constants())

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        predicted = Bounds(samples.features, PROFILE, Constants._make(np.exp(logarithms))).seconds
        errors = np.log(predicted / samples.seconds)
        errors -= FORGIVEN * np.bincount(samples.point, weights * errors)[samples.point]
        return np.concatenate([errors * np.sqrt(20 * weights), 0.06 * (logarithms - guess)])

    found = least_squares(residuals, guess, loss="soft_l1", f_scale=0.02, max_nfev=25).x
    return rounded(Constants._make(np.exp(found)))


def _rivals(samples: Samples, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's schedules that are quickest or are predicted to be, and which entries are padding."""
    table = np.full((len(groups := samples.groups()), RIVALS), -1)
    for row, group in zip(table, groups, strict=True):
        places = np.minimum(*(times[group].argsort().argsort() for times in (samples.seconds, predicted)))
        row[: len(group)] = group[places.argsort(kind="stable")][:RIVALS]
    return table, table < 0


def fit_correction(samples: Samples, constants: Constants) -> list[np.ndarray]:
    """Each network minimises its error, plus the slowdown of a soft choice by its predictions."""
    torch.manual_seed(0)
    bounds = Bounds(samples.features, PROFILE, constants)
    inputs = correction.inputs(bounds)
    mean, spread = inputs.mean(axis=0), inputs.std(axis=0) + 1e-6
    rivals, is_padding = _rivals(samples, bounds.seconds)
    inputs, base, measured, slowdown = (
        torch.tensor(values[rivals], dtype=torch.float32)
        for values in (
            (inputs - mean) / spread,
            *np.log([bounds.seconds, samples.seconds, samples.slowdowns()]),
        )
    )
    padding = torch.tensor(is_padding)
    weight = torch.softmax((-2 * slowdown).masked_fill(padding, -torch.inf), -1)
    # A long kernel's percent costs more than a short one's.
    importance = torch.sigmoid(measured[:, 0] - np.log(1e-5)) + 0.5

    layers = []
    for before, after in pairwise([inputs.shape[1], HIDDEN, HIDDEN, 1]):
        scale = before**-0.5 * (0.1 if after == 1 else 1)
        layers += [scale * torch.randn(NETWORKS, before, after), torch.zeros(NETWORKS, 1, after)]
    optimiser = torch.optim.AdamW([layer.requires_grad_() for layer in layers], weight_decay=0.3)
    rate = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        batch = torch.multinomial(importance.expand(NETWORKS, -1), POINTS_PER_STEP)
        # All of a point's schedules get the same noise, which leaves their differences to be learnt.
        noise = 0.25 * torch.randn(*batch.shape, 1, inputs.shape[-1])
        values = (inputs[batch] + noise).flatten(1, 2)
        for matrix, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            values = torch.baddbmm(bias, values, matrix).relu()
        factors = correction.REACH * torch.baddbmm(layers[-1], values, layers[-2]).tanh()
        predicted = base[batch] + factors.view(*batch.shape, -1)
        errors = predicted - measured[batch]
        shared = FORGIVEN * (errors * weight[batch]).sum(-1, keepdim=True).expand_as(errors)
        misfit = torch.nn.functional.smooth_l1_loss(errors, shared, reduction="none", beta=0.02)
        choice = torch.softmax((-predicted / 0.02).masked_fill(padding[batch], -torch.inf), -1)
        optimiser.zero_grad()
        (misfit * weight[batch] + 0.5 * choice * slowdown[batch]).sum(-1).mean().backward()
        optimiser.step()
        rate.step()

    first, bias, *rest = (layer.detach().numpy() for layer in layers)
    first = first / spread[:, None]  # so that the networks take the inputs as they are
    return [inputs.min(axis=0), inputs.max(axis=0), first, bias - mean[None] @ first, *rest]


def _predict(samples: Samples, constants: Constants, weights: list[np.ndarray]) -> np.ndarray:
    bounds = Bounds(samples.features, PROFILE, constants)
    return bounds.seconds * correction.factor(correction.inputs(bounds), weights)


def _cross_validated(samples: Samples, constants: Constants) -> np.ndarray:
    """Each function's predictions, from networks that were not trained on it."""
    functions = sorted({point.function for point in points.FIT})
    folds = np.array([functions.index(point.function) % FOLDS for point in points.FIT])[samples.point]
    predicted = np.empty(len(folds))
    for fold in range(FOLDS):
        weights = fit_correction(samples.where(folds != fold), constants)
        predicted[folds == fold] = _predict(samples.where(folds == fold), constants, weights)
    return predicted


def refit(results: Results, cross_validate: bool) -> None:
    require_fittable(results, [points.Case("fit", point).name for point in points.FIT])
    samples = samples_of(results)

    def report(name: str, predicted: np.ndarray) -> None:
        regrets = samples.regrets(predicted)
        near = np.mean(regrets <= points.NEAR)
        losses = f"mean {regrets.mean():.1%}, worst {regrets.max():.1%}"
        print(f"{name}: {near:.1%} within {points.NEAR:.0%}, {losses}")

    constants = fit_constants(samples)
    report("The bounds alone", Bounds(samples.features, PROFILE, constants).seconds)
    weights = fit_correction(samples, constants)
    report("With the correction", _predict(samples, constants, weights))
    model.CONSTANTS_PATH.write_text(json.dumps(constants._asdict(), indent=1) + "\n")
    np.savez_compressed(model.WEIGHTS_PATH, *weights)
    if cross_validate:
        report("With the correction, on functions left out", _cross_validated(samples, constants))
