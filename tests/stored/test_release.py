"""What version 0.1.0 stored still loads, and computes the same."""

import pickle
import tomllib
from pathlib import Path

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops, sync
from tests.support.routes import without_kernels  # noqa: F401

FILES = Path(__file__).parent / "release_0_1_0"


def test_the_version_has_one_source():
    settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert "version" not in settings["project"]
    source = Path(__file__).parents[2] / settings["tool"]["hatch"]["version"]["path"]
    assert f'__version__ = "{credit.__version__}"' in source.read_text()


def test_pickled_ops_gradients_schedules_and_policies():
    stored = pickle.loads((FILES / "objects.pickle").read_bytes())
    assert stored.pop("schedule") == credit.Schedule(cluster=2, keep="shared")
    assert stored.pop("policy") == sync.Row()
    assert stored.pop("group_norm") is ops.group_norm
    np.testing.assert_allclose(stored.pop("op")(np.log([[1.0, 3.0]])), [[0.25, 0.75]])

    x, size = np.array([[3.0, 4.0]]), np.sqrt(12.5)
    dx, dweight = stored.pop("gradient")(x, np.ones(2), 0.0, upstream=np.array([[1.0, 0.0]]))
    np.testing.assert_allclose(dx, [[0.64 / size, -0.48 / size]])
    np.testing.assert_allclose(dweight, [3 / size, 0])

    loss, dlogits = stored.pop("with_grad")(np.log([[1.0, 3.0]]), np.array([0]))
    np.testing.assert_allclose([loss, *dlogits[0]], [np.log(4), -0.75, 0.75])
    assert not stored


def test_saved_modules():
    torch = pytest.importorskip("torch")
    functional, modules = torch.nn.functional, torch.load(FILES / "modules.pt", weights_only=False)
    x = torch.randn(2, 4, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    ln, rms, gn, target = modules["ln"], modules["rms"], modules["gn"], torch.arange(16).view(2, 8) % 4
    pairs = {
        "ln": (ln(x), functional.layer_norm(x, (8,), ln.weight, ln.bias)),
        "rms": (rms(x), functional.rms_norm(x, (8,), rms.weight)),
        "gn": (gn(x), functional.silu(functional.group_norm(x, 2, gn.weight, gn.bias))),
        "loss": (
            modules["loss"](x, target),
            functional.cross_entropy(x, target) + 0.1 * x.logsumexp(1).square().mean(),
        ),
    }
    assert pairs.keys() == modules.keys()
    for ours, stock in pairs.values():
        torch.testing.assert_close(ours, stock)
        torch.testing.assert_close(*[torch.autograd.grad(each.sin().sum(), x) for each in (ours, stock)])
