"""`help()` shows a callable's own signature and text, and not those of its class."""

import inspect
import pydoc
import re

import numpy as np
import pytest
from numba import uint32

import credit_numba as credit

MODULES = ["block", "cluster", "convert", "fence", "mbarrier", "memory", "ops", "warp"]


def shown(value):
    return pydoc.render_doc(value, renderer=pydoc.plaintext)


@pytest.mark.parametrize("module", MODULES)
def test_every_public_callable(module):
    module = getattr(credit, module)
    for name in module.__all__:
        value = getattr(module, name)
        text, parameters = shown(value), inspect.signature(value).parameters
        assert "Method resolution order" not in text, name
        listed = ".*".join(rf"\b{parameter}\b" for parameter in parameters)
        assert re.search(rf"{name}\w*\(.*{listed}.*\)", text, re.DOTALL), text
        assert inspect.getdoc(value).splitlines()[-1].endswith("."), text
        assert inspect.getdoc(value).splitlines()[-1] in text


def test_a_signature_that_is_too_long_for_a_repr_is_shown_whole():
    signature = ", ".join(inspect.signature(credit.ops.sample).parameters)
    assert len(repr(credit.ops.sample)) > 100
    assert signature in re.sub(r"=[^,)]*|\*, ", "", shown(credit.ops.sample))


def test_an_array_default_is_not_printed():
    assert repr(credit.rowwise(lambda x, w=np.ones(3): x * w)).endswith("(x, w=Ellipsis)>")  # noqa: B008


@pytest.mark.parametrize(
    "decorator",
    [
        credit.jit,
        credit.jit(device=True),
        credit.rowwise,
        credit.intrinsic(uint32(uint32), "mov.b32 $0, $1;"),
    ],
    ids=["kernel", "device function", "row function", "intrinsic"],
)
def test_a_users_own(decorator):
    def same(word):
        """Changes nothing."""
        return word

    text = shown(decorator(same))
    assert "same(word)" in text
    assert "Changes nothing." in text
