"""The table's inputs as tensors on the GPU, and checks that leave large results there."""

import numpy as np

from tests.cases.forms import PERIOD
from tests.support.autograd import torch
from tests.support.compare import BFLOAT16

DEVICE = "cuda"


def tensor(array):
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).to(DEVICE).view(torch.bfloat16)
    return torch.from_numpy(array).to(DEVICE)


def on_host(values):
    if values.dtype == torch.bfloat16:
        return values.view(torch.int16).cpu().numpy().view(BFLOAT16)
    return values.cpu().numpy()


def repeated(form, sample, repeats):
    """The arrays of rows are windows on one buffer, each a row further on."""

    def tiled(array, count):
        return tensor(array).repeat(count, *[1] * (array.ndim - 1))

    names = [name for name, role in form.roles.items() if role == "R"]
    buffer = tiled(sample[names[0]], repeats + 1)
    arrays = {name: buffer[at : at + PERIOD * repeats] for at, name in enumerate(names)}
    return {
        name: arrays[name] if role == "R" else tiled(sample[name], 1 if role == "C" else repeats)
        for name, role in form.roles.items()
    }


def check_every_row(form, results, expected):
    """By the least and the greatest value that each element takes over the repeats."""
    for result, wanted in zip(results, expected, strict=True):
        repeats = result.reshape(-1, *wanted.shape)
        for extreme in (repeats.amin(0), repeats.amax(0)):
            form.compare(on_host(extreme), wanted)
