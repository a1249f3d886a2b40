"""A PyTorch release may drop any private name. Calls must then get slower, and stay right."""

import functools

import numpy as np
import pytest

from credit_numba import ops
from credit_numba.cli.doctor import pytorch
from credit_numba.dispatch import torch_private
from credit_numba.dispatch.launch_cache import array_keys

torch = pytest.importorskip("torch")
pytest.importorskip("torch._dynamo")


class Without:
    """One of PyTorch's objects, as this package would see it with the name at `path` gone.

    Deleting the name itself would break PyTorch's own code, which a real release would have changed too.
    """

    def __init__(self, real, path):
        self._real, self._path = real, path

    def __getattr__(self, name):
        if [name] == self._path:
            raise AttributeError(name)
        value = getattr(self._real, name)
        return Without(value, self._path[1:]) if name == self._path[0] else value


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("path", [path for path, _ in torch_private._NAMES.values()])
def test_calls_are_right_without_a_name(monkeypatch, path, device):
    monkeypatch.setattr(torch_private, "_torch", functools.partial(Without, torch, path.split(".")))
    monkeypatch.setattr(torch_private.private, "__dict__", {})
    monkeypatch.setattr(array_keys, "_kinds", {"numba": array_keys._kinds["numba"]})
    x = torch.linspace(0, 1, 16, device=device).reshape(2, 8).requires_grad_()
    for _ in range(2):
        np.testing.assert_allclose(ops.softmax(np.zeros(4)), 0.25)
        ours, stock = ops.softmax(x), x.softmax(-1)
        torch.testing.assert_close(*[torch.autograd.grad(y[:, 0].sum(), x) for y in (ours, stock)])
    if "cuda_getCurrent" not in path or torch.backends.cuda.is_built():
        assert array_keys.array_kind(torch.Tensor) is None
        assert f"lacks torch.{path}, so calls take the slower full path" in pytorch.check().text


def test_a_name_that_is_really_deleted(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch_private.private, "__dict__", {})
        patch.delattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback")
        np.testing.assert_allclose(ops.softmax(np.zeros(4)), 0.25)
        assert "get_eval_frame_callback" in pytorch.check().text
    assert pytorch.check().status == "ok"
