"""Fits the chooser's constants and its corrections to the saved sweeps, with no GPU.

It rewrites credit_numba/cost/fitted/.
"""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import least_squares

from bench.model import points
from bench.model.samples import Samples, sweeps_in
from credit_numba.cost import correction, model

NETWORKS, HIDDEN, EPOCHS, POINTS_PER_STEP, RIVALS = 12, 24, 36, 12, 24
# An error that all of a point's schedules share changes no choice, so this much of it is forgiven.
FORGIVEN, FORGIVEN_THE_NETWORKS = 0.6, 0.85
PRIOR = 0.06  # how firmly the constants stay near their guesses
# Of the inputs, in their standard deviations; of the weights; and of the soft choice, as a share of the time.
NOISE, DECAY, SOFTNESS = 0.3, 0.3, 0.05
FOLDS = 4


def fit_constants(samples: Samples, constants: model.Constants, kind: str) -> model.Constants:
    """Robust least squares on the logarithms, with most weight near each point's best schedule."""
    weights, start = samples.slowdowns**-3, getattr(model.GUESSES, kind)
    weights /= np.bincount(samples.point, weights)[samples.point]
    guess = np.log(start)

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        trial = constants._replace(**{kind: start._make(np.exp(logarithms))})
        errors = np.log(np.concatenate([each.seconds for each in samples.bounds(trial)]) / samples.seconds)
        errors -= FORGIVEN * np.bincount(samples.point, weights * errors)[samples.point]
        return np.concatenate([errors * np.sqrt(20 * weights), PRIOR * (logarithms - guess)])

    found = least_squares(residuals, guess, loss="soft_l1", f_scale=0.02, max_nfev=25).x
    return constants._replace(**{kind: start._make(float(f"{value:.3g}") for value in np.exp(found))})


def _uncorrected(samples: Samples, constants: model.Constants) -> tuple[np.ndarray, np.ndarray]:
    """The bounds' times, and the correction's inputs."""
    bounds = samples.bounds(constants)
    inputs = [correction.inputs(each.signs()) for each in bounds]
    return np.concatenate([each.seconds for each in bounds]), np.concatenate(inputs)


def _rivals(samples: Samples, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's schedules that are quickest or are predicted to be, and which entries are padding."""
    table = np.full((len(samples.groups), RIVALS), -1)
    for row, group in zip(table, samples.groups, strict=True):
        places = np.minimum(*(times[group].argsort().argsort() for times in (samples.seconds, predicted)))
        row[: len(group)] = group[places.argsort(kind="stable")][:RIVALS]
    return table, table < 0


def fit_correction(samples: Samples, constants: model.Constants) -> list[np.ndarray]:
    """Each network minimises its error, plus the slowdown of a soft choice by its predictions."""
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the products are too small for more
    seconds, inputs = _uncorrected(samples, constants)
    mean, spread = inputs.mean(axis=0), inputs.std(axis=0) + 1e-6
    rivals, is_padding = _rivals(samples, seconds)
    lowest, highest = inputs.min(axis=0), inputs.max(axis=0)
    inputs, base, measured, slowdown = (
        torch.tensor(values[rivals], dtype=torch.float32)
        for values in ((inputs - mean) / spread, *np.log([seconds, samples.seconds, samples.slowdowns]))
    )
    padding = torch.tensor(is_padding)
    weight = torch.softmax((-2 * slowdown).masked_fill(padding, -torch.inf), -1)
    # A long kernel's percent costs more than a short one's.
    importance = torch.sigmoid(measured[:, 0] - np.log(1e-5)) + 0.5

    layers = []
    for before, after in pairwise([inputs.shape[-1], HIDDEN, HIDDEN, 1]):
        scale = before**-0.5 * (0.1 if after == 1 else 1)
        layers += [scale * torch.randn(NETWORKS, before, after), torch.zeros(NETWORKS, 1, after)]
    optimiser = torch.optim.AdamW([layer.requires_grad_() for layer in layers], weight_decay=DECAY)
    steps = EPOCHS * len(samples.sweeps) // POINTS_PER_STEP
    rate = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        batch = torch.multinomial(importance.expand(NETWORKS, -1), POINTS_PER_STEP)
        # All of a point's schedules get the same noise, which leaves their differences to be learnt.
        noise = NOISE * torch.randn(*batch.shape, 1, inputs.shape[-1])
        values = (inputs[batch] + noise).flatten(1, 2)
        for matrix, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            values = torch.baddbmm(bias, values, matrix).relu()
        factors = correction.REACH * torch.baddbmm(layers[-1], values, layers[-2]).tanh()
        predicted = base[batch] + factors.view(*batch.shape, -1)
        errors = predicted - measured[batch]
        shared = FORGIVEN_THE_NETWORKS * (errors * weight[batch]).sum(-1, keepdim=True).expand_as(errors)
        misfit = torch.nn.functional.smooth_l1_loss(errors, shared, reduction="none", beta=0.02)
        choice = torch.softmax((-predicted / SOFTNESS).masked_fill(padding[batch], -torch.inf), -1)
        optimiser.zero_grad()
        (misfit * weight[batch] + 0.5 * choice * slowdown[batch]).sum(-1).mean().backward()
        optimiser.step()
        rate.step()

    first, bias, *rest = (layer.detach().numpy() for layer in layers)
    first = first / spread[:, None]  # so that the networks take the inputs as they are
    return [lowest, highest, first, bias - mean[None] @ first, *rest]


def predict(samples: Samples, constants: model.Constants, weights: list[np.ndarray]) -> np.ndarray:
    seconds, inputs = _uncorrected(samples, constants)
    return seconds * correction.factor(inputs, weights)


def cross_validated(samples: Samples, constants: model.Constants) -> np.ndarray:
    """Each function's predictions, from networks that were not trained on it."""
    functions = sorted({each.function for each in samples.sweeps})
    folds = np.array([functions.index(each.function) % FOLDS for each in samples.sweeps])
    predicted = np.empty(len(samples.point))
    for fold in range(FOLDS):
        others = Samples([each for each, own in zip(samples.sweeps, folds, strict=True) if own != fold])
        is_left_out = folds[samples.point] == fold
        predicted[is_left_out] = predict(samples, constants, fit_correction(others, constants))[is_left_out]
    return predicted


def report(title: str, samples: Samples, predicted: np.ndarray) -> None:
    shares, seconds = samples.losses(predicted)
    near, far = np.mean(points.is_near(shares, seconds)), np.sum(points.is_far(shares, seconds))
    losses = f"mean loss {shares.mean():.1%}, worst {shares.max():.1%}"
    print(f"{title}: {near:.1%} of {len(shares)} points near the best, {far} far, {losses}")


def refit(folder: Path, cross_validate: bool) -> None:
    kinds = {kind: Samples(sweeps) for kind, sweeps in sweeps_in(folder).items()}
    constants = model.GUESSES
    for kind, samples in kinds.items():
        constants = fit_constants(samples, constants, kind)
        report(f"The bounds of {kind}", samples, _uncorrected(samples, constants)[0])
        weights = fit_correction(samples, constants)
        report("With the correction", samples, predict(samples, constants, weights))
        np.savez_compressed(model.WEIGHTS_PATHS[kind], *weights)
        if cross_validate:
            report("With the correction, on functions left out", samples, cross_validated(samples, constants))
    saved = {name: each._asdict() for name, each in constants._asdict().items()}
    model.CONSTANTS_PATH.write_text(json.dumps(saved, indent=1) + "\n")
