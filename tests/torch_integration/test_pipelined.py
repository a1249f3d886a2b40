"""The pipelined ops as PyTorch operators."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError
from tests.support.fake_driver import fake  # noqa: F401
from tests.support.fake_torch import launches  # noqa: F401
from tests.support.pipelined import attention_case, conv_case, mlp_case

torch = pytest.importorskip("torch")
CASES = {
    "mlp": mlp_case(5, 8, 16).having("bias1", "bias2", "w_up", "x", activation="silu"),
    "attention_block": attention_case(3, 2).having("bias_qkv", "x"),
    "conv_pair": conv_case(5, 2, 3).having("bias2", "x", output_activation="relu"),
}
EACH = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def as_function(case, device):
    """Of x, which is also the residual."""

    def moved(value):
        return torch.from_numpy(value).to(device) if isinstance(value, np.ndarray) else value

    (x, *weights), options = (
        map(moved, case.arrays),
        {name: moved(each) for name, each in case.options.items()},
    )
    return x, lambda x: case.op(x, *weights, *case.constants, "row", **options | {"residual": x})


@EACH
def test_one_graph_serves_every_batch(device, case):
    torch.compiler.reset()
    x, function = as_function(case, device)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    case.check(compiled(x).cpu().numpy())
    with torch.compiler.set_stance("fail_on_recompile"):
        case.check(compiled(x[:2].clone()).cpu().numpy(), case.expected()[:2])


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_under_inductor(mode):
    torch.compiler.reset()
    x, function = as_function(case := CASES["conv_pair"], "cuda")
    compiled = torch.compile(lambda x: -function(-x), fullgraph=True, mode=mode)
    for _ in range(4):
        case.check(-compiled(-x).cpu().numpy())


def test_the_operator_keeps_pytorchs_rules():
    import credit_numba.torch  # noqa: F401

    x, w = torch.randn(8, 3).half().t(), torch.randn(8, 8).half()
    torch.library.opcheck(torch.ops.credit_numba.mlp, (x, w, w, w, w[0], x, None, "relu", "auto"))


def test_the_operators_check_their_own_options():
    import credit_numba.torch  # noqa: F401

    w, filters, operators = torch.ones(16, 16).half(), torch.ones(8, 3, 3, 8).half(), torch.ops.credit_numba
    with pytest.raises(ArgumentError, match="activation is 'tanh'"):
        operators.mlp(w, w, w, None, None, None, None, "tanh", "auto")
    with pytest.raises(ArgumentError, match="output_activation is 'silu'"):
        operators.conv_pair(filters, filters, filters, None, None, None, "silu", "auto")
    with pytest.raises(ArgumentError, match="heads is 0"):
        operators.attention_block(w, w.repeat(3, 1), w, None, None, None, 0, "auto")


def test_a_tracers_proxy_is_no_array():
    with pytest.raises(TypeError, match="Proxy"):
        torch.fx.symbolic_trace(lambda x: ops.mlp(x, x, x))


def test_the_operator_takes_a_single_strided_row_on_a_device(launches):  # noqa: F811
    import credit_numba.torch  # noqa: F401

    w = torch.ones(8, 8).half()
    column = w[:, 1]
    assert torch.ops.credit_numba.mlp(column, w, w, None, column, column, None, "relu", "auto").shape == (8,)
    # The bias is read where it lies, and x and the residual are copies.
    assert [each.pointers.count(column.data_ptr()) for each in launches[-2:]] == [1, 0]


def test_a_cached_call_follows_each_optional_array(launches):  # noqa: F811
    w, vector = torch.ones(8, 8).half(), torch.ones(8).half()
    shared = {"x": w, "w1": w, "w_up": w, "bias1": vector, "w2": w, "residual": w, "bias2": vector}
    for given in [shared, *[{name: each.clone() for name, each in shared.items()} for _ in range(2)], shared]:
        ops.mlp(**given)
        (first, second), pointers = launches[-2:], [each.data_ptr() for each in given.values()]
        assert [each for each in (*first.pointers, *second.pointers) if each in pointers] == pointers


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_trace_follows_its_input():
    from torch.fx.experimental.proxy_tensor import make_fx

    x, function = as_function(case := CASES["mlp"], "cpu")
    for traced in (make_fx(function)(-x), torch.jit.trace(function, -x)):
        case.check(traced(x).numpy())


def test_meta_tensors_are_checked():
    x, w1, w2 = (
        torch.empty(shape, dtype=torch.float16, device="meta") for shape in [(3, 8), (16, 8), (24, 16)]
    )
    assert ops.mlp(x, w1, w2).shape == (3, 24)
    with pytest.raises(ArgumentError, match="residual has shape"):
        ops.mlp(x, w1, w2, residual=x)


@pytest.mark.parametrize("name", ["x", "w2", "bias1"])
def test_the_compiler_expects_the_result_on_any_arguments_gpu(name):
    shapes = {"x": (3, 8), "w1": (8, 8), "w2": (8, 8), "bias1": (8,)}
    with torch._subclasses.FakeTensorMode():
        given = {each: torch.empty(shape, dtype=torch.float16) for each, shape in shapes.items()}
        given[name] = torch.empty(shapes[name], dtype=torch.float16, device="cuda")
        assert ops.mlp(**given).is_cuda


@pytest.mark.parametrize("name", ["bias1", "residual"])
def test_an_option_that_is_recording_a_gradient_is_refused(name):
    torch.compiler.reset()
    x = torch.ones(8, 8, dtype=torch.float16)
    value = (x[0] if "bias" in name else x).clone().requires_grad_()

    def function():
        return ops.mlp(x, x, x, **{name: value})

    for call in (function, torch.compile(function, backend="eager")):
        with pytest.raises(ArgumentError, match=f"{name} requires a gradient"):
            call()
        with torch.no_grad():
            assert not call().requires_grad


def test_a_compiled_tangent_is_refused():
    torch.compiler.reset()
    x = torch.ones(8, 8, dtype=torch.float16)
    with pytest.raises(credit.CreditError, match=r"x .*(tangent|torch\.func)"):
        torch.compile(lambda: torch.func.jvp(lambda y: ops.mlp(y, x, x), (x,), (x,)), backend="aot_eager")()


def test_an_exported_program_refuses_a_gradient_too():
    class Layer(torch.nn.Module):
        def forward(self, x):
            return ops.mlp(x, x, x)

    x = torch.eye(8, dtype=torch.float16)
    program = torch.export.export(Layer(), (x,)).module()
    assert torch.equal(program(2 * x), Layer()(2 * x))
    with pytest.raises(ArgumentError, match="x requires a gradient"):
        program(x.requires_grad_())
