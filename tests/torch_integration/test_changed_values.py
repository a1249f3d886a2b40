"""A backward pass uses its forward pass's values, and a compiled or exported graph the right function."""

import subprocess
import sys

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.rowwise.runtime.op_impl import impl
from tests.support.lenders import Lender

torch = pytest.importorskip("torch")


def rows(device="cpu"):
    return torch.tensor([[3.0, 4.0, 5.0]], device=device, requires_grad=True)


def compiled(op, **options):
    torch.compiler.reset()
    return torch.compile(lambda *given: op(*given), backend="aot_eager", **{"fullgraph": True} | options)


@pytest.mark.parametrize("wrap", [lambda op: op, compiled], ids=["eager", "compiled"])
def test_each_backward_pass_has_its_own_forward_values(wrap, device):
    op, x, results = wrap(credit.rowwise(lambda x: x * x * scale)), rows(device), []
    for scale in (3.0, 5.0, 3.0):
        results.append((scale, op(x)))
    scale = 7.0
    for used, y in results:
        assert torch.equal(y, x * x * used)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2 * x * used)


def test_a_second_derivative_has_them_too():
    scale, x = 3.0, rows()
    y = credit.rowwise(lambda x: x * x * scale)(x)
    scale = 5.0
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert torch.autograd.grad(first.sum(), x)[0].tolist() == [[6, 6, 6]]


def test_a_compiled_graph_follows_a_function_argument_and_compiles_once_for_each_value():
    def scaled(x):
        return x * scale

    graphs, op = [], credit.rowwise(lambda x, activation: activation(x))
    torch.compiler.reset()
    step = torch.compile(lambda x: op(x, scaled), backend=lambda graph, _: graphs.append(1) or graph)
    for scale in (3.0, 3.0, 5.0, 3.0):
        assert torch.equal(step(rows()), rows() * scale)
    assert len(graphs) == 2


def test_an_outside_tensor_is_read_on_every_call(device):
    scale, x = torch.tensor(3.0, device=device), rows(device)
    op = credit.rowwise(lambda x: x * scale.item())
    step, y = compiled(op, fullgraph=False), op(x)
    assert torch.equal(step(x), x * 3)
    scale.fill_(5)
    assert torch.equal(op(x), x * 5) and torch.equal(step(x), x * 5)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [[3, 3, 3]]


def test_a_module_s_method_follows_its_attributes_but_not_its_parameters():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.row = torch.nn.Parameter(torch.ones(3)), credit.rowwise(self._row)

        def _row(self, x, weight):
            return x * weight * (2 if self.training else 3)

        def forward(self, x):
            return self.row(x, self.weight)

    step = compiled(module := Scaled())
    assert torch.equal(step(rows()), rows() * 2)
    module.eval()
    assert torch.equal(step(rows()), rows() * 3)


@pytest.mark.parametrize("is_watched", [False, True])
@pytest.mark.parametrize("lend", [lambda weight: weight, Lender], ids=["numpy", "dlpack"])
def test_a_host_weight_may_be_overwritten_before_the_backward_pass(lend, is_watched):
    from torch.utils.flop_counter import FlopCounterMode

    weight, x, op = np.full(3, 2, np.float32), rows(), credit.rowwise(lambda x, w: x * w)
    with FlopCounterMode(display=False) if is_watched else torch.enable_grad():
        y = op(x, lend(weight))
    weight[:] = 9
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [[2, 2, 2]]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["cupy", "reversed", "0-d", "integers", "numba", "dlpack"])
def test_a_device_weight_may_be_overwritten_before_the_backward_pass(kind):
    from numba import cuda

    cupy = pytest.importorskip("cupy")
    weight = cupy.full(() if kind == "0-d" else 3, 2, np.int64 if kind == "integers" else np.float32)
    lend = {"reversed": lambda w: w[::-1], "numba": cuda.as_cuda_array, "dlpack": Lender}.get(
        kind, lambda w: w
    )
    y = credit.rowwise(lambda x, w: x * w)(x := rows("cuda"), lend(weight))
    weight.fill(9)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [[2, 2, 2]]


class Model(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, x):
        return self.op(x)


LOADER = """
import sys, torch, credit_numba as credit
class Model(torch.nn.Module):
    def forward(self, x): return op(x)
x = torch.ones(1, 3)
for k in (-1, 2):
    op = credit.rowwise((lambda k: lambda x: x * k)(k))
    torch.export.export(Model(), (x,))
    try:
        print(torch.export.load(sys.argv[1]).module()(x).tolist())
    except credit.CreditError as error:
        print("refused" if "another process" in str(error) else error)
"""


def test_an_export_runs_in_another_process_only_as_the_same_function(tmp_path):
    op = credit.rowwise((lambda k: lambda x: x * k)(2))
    torch.export.save(torch.export.export(Model(op), (torch.ones(1, 3),)), path := tmp_path / "model.pt2")
    run = subprocess.run([sys.executable, "-c", LOADER, path], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines() == ["refused", "[[2.0, 2.0, 2.0]]"]


def test_gradients_of_the_same_shape_have_different_names():
    from credit_numba.torch import custom_op

    x = torch.ones(2, 3)
    gradients = [credit.grad(ops.kl_div, name) for name in list(impl(ops.kl_div).names[:2])]
    keys = [custom_op.operands(impl(each), impl(each).bind((x, x), {})[0], None)[0] for each in gradients]
    assert keys[0].rstrip("+") != keys[1].rstrip("+")
    with pytest.raises(ArgumentError, match="another process"):
        torch.ops.credit_numba.rowwise("unknown", [x])


def test_dynamic_sizes_keep_their_forward_values():
    scale = 3.0
    step = compiled(credit.rowwise(lambda x: x * scale), dynamic=True)
    inputs = [torch.ones(size, size + 1, requires_grad=True) for size in (2, 5)]
    total = sum(step(x).sum() for x in inputs)
    scale = 5.0
    assert all((each == 3).all() for each in torch.autograd.grad(total, inputs))
