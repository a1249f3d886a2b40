"""Whole networks, and a gated MLP, converted to the pipelined ops."""

import contextlib
import copy
import functools
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from transformers.models.llama.modeling_llama import LlamaMLP
from transformers.models.resnet import modeling_resnet as resnet

from bench.harness.contest import Contest, Form, Verdict
from bench.harness.inductor import compiled
from bench.harness.results import Record, library_of
from bench.harness.suite import Task
from bench.harness.timing import Call, Tensors, as_tuple
from credit_numba.torch import convert

_HIDDEN, _INTERMEDIATE = 4096, 14336  # Llama-3-8B's
_RESNET: dict[str, Any] = {"depths": [3, 4, 6, 3], "hidden_sizes": [64, 128, 256, 512], "embedding_size": 64}
_IMAGE_SIDE = 224
# An answer counts as accurate within this error in norm, or this multiple of the stock model's in bfloat16.
_TOLERANCE, _OF_STOCK = 0.01, 1.5
# Rough rates of an H100, only to size the rests.
_FLOPS_PER_CYCLE, _BYTES_PER_CYCLE, _REST = 350_000, 1500, 2
# The same mathematics as its defaults, by PyTorch's fused kernels.
_GPT2: dict[str, Any] = {"attn_implementation": "sdpa", "activation_function": "gelu_pytorch_tanh"}


class Point(NamedTuple):
    network: str
    batch: int  # images or tokens
    least_bytes: None = None  # these are limited by arithmetic too, so they have no share of the ceiling

    @property
    def name(self) -> str:
        return f"{self.network}/{self.batch}"


class Networks(Contest):
    """Time ResNet-34, Llama-3-8B's gated MLP and GPT-2, converted by us, beside PyTorch and torch.compile.

    It is inference in bfloat16 under graph replay, with random weights.
    """

    has_ceiling, left_cold, least_calls, warm_up_seconds = False, (), 2, 600
    distributions = ("transformers",)
    _exact: tuple[Tensor, float] | None  # at the point in hand, with the stock model's error

    def points(self) -> Sequence[Point]:
        batches = {
            "resnet-34": (1, 8, 16, 32, 64, 128),
            "gpt-2": (128, 1024, 8192),
            "llama-3-8b-mlp": [2**power for power in range(12)],
        }
        return [Point(name, n) for name, sizes in batches.items() for n in sizes]

    def contenders(self, point: Point) -> Sequence[str]:
        """Around our blocks, "ours:compiled" has torch.compile, and the others have PyTorch's own kernels."""
        has_more = point.network != "llama-3-8b-mlp"
        return ["ours", "ours:stream", *["ours:compiled"] * has_more, "torch", "compile"]

    def forms(self, point: Point, contender: str) -> list[Form]:
        is_compiled = contender in ("compile", "ours:compiled")
        variants = ["plain"]
        if point.network == "resnet-34" and not is_compiled:
            variants.append("ReLU and residual in cuDNN")
        if point.network == "llama-3-8b-mlp" and library_of(contender) != "ours":
            variants.append("one product for gate and up")
        calls = {variant: self._call(point, contender, variant != "plain") for variant in variants}
        if is_compiled:
            calls = {variant: compiled(call) for variant, call in calls.items()}
        return [Form(call, variant, tunes=is_compiled) for variant, call in calls.items()]

    def _call(self, point: Point, contender: str, is_fused: bool) -> Call:
        if point.network == "llama-3-8b-mlp" and is_fused:
            return functools.partial(_merged_mlp, *_merged_weights(self.device))
        model, changed = _stock(point.network, self.device), {}
        # The MLP's weights are large, and converting leaves them as they are.
        shared = {id(each): each for each in model.parameters() if point.network == "llama-3-8b-mlp"}
        model = copy.deepcopy(model, shared)
        if library_of(contender) == "ours":
            changed = convert(model, "stream" if contender == "ours:stream" else "auto")
            assert changed, "nothing was converted"
        _fold_norms(model, changed, is_fused)
        return functools.partial(_forward, point.network, model)

    def inputs(self, point: Point) -> Tensors:
        config, device = _stock(point.network, self.device).config, self.device
        if point.network == "gpt-2":
            length = min(point.batch, config.n_positions)
            return (torch.randint(config.vocab_size, (point.batch // length, length), device=device),)
        if point.network == "resnet-34":
            images = torch.randn(point.batch, 3, _IMAGE_SIDE, _IMAGE_SIDE, device=device)
            return (images.to(torch.bfloat16, memory_format=torch.channels_last),)
        return (torch.randn(point.batch, config.hidden_size, device=device).bfloat16(),)

    def input_sets(self, point: Point) -> list[Tensors]:
        """A second call of the lone MLP might find some of its weights in L2."""
        return super().input_sets(point)[: 1 if point.network == "llama-3-8b-mlp" else None]

    def rest_cycles(self, point: Point) -> int:
        """Back to back, large products reach the power limit, and equal kernels then differ by 5% or more."""
        weights = 3 * _HIDDEN * _INTERMEDIATE * (point.network == "llama-3-8b-mlp")
        cycles = max(2 * weights * point.batch // _FLOPS_PER_CYCLE, 2 * weights // _BYTES_PER_CYCLE)
        return _REST * cycles

    def check(self, point: Point, contender: str, inputs: list[Tensors], outputs: list[Tensors]) -> Verdict:
        (x,), (found,) = inputs[-1], outputs[-1]
        if self._exact is None:
            stock = _stock(point.network, self.device)
            with torch.backends.cudnn.flags(enabled=True, benchmark=False):
                wide = x.double() if x.is_floating_point() else x
                truth = _forward(point.network, copy.deepcopy(stock).double(), wide)
                self._exact = truth, _error(_forward(point.network, stock, x), truth)
        truth, stock_error = self._exact
        error = _error(found, truth)
        return {"y": error, "stock": stock_error}, error <= max(_TOLERANCE, _OF_STOCK * stock_error)

    def prepare(self, task: Task) -> None:
        # cuDNN's choices here are made beside other processes. TF32 is part of their key, and changes
        # nothing in bfloat16, so switching it makes cuDNN choose afresh with the GPU to itself.
        with _inference(allow_tf32=False):
            super().prepare(task)

    def measure(self, task: Task) -> list[Record]:
        self._exact = None
        with _inference(allow_tf32=True):
            return super().measure(task)


@contextlib.contextmanager
def _inference(allow_tf32: bool) -> Iterator[None]:
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=allow_tf32):
        yield


def _error(found: Tensor, truth: Tensor) -> float:
    return float((found - truth).norm() / truth.norm())


@functools.cache
def _stock(network: str, device: str) -> Any:
    torch.manual_seed(0)
    with torch.device(device):
        if network == "resnet-34":
            config = transformers.ResNetConfig(layer_type="basic", num_labels=1000, **_RESNET)
            model = transformers.ResNetForImageClassification(config).to(memory_format=torch.channels_last)
        elif network == "gpt-2":
            model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**_GPT2))
        else:
            model = LlamaMLP(transformers.LlamaConfig(hidden_size=_HIDDEN, intermediate_size=_INTERMEDIATE))
    # New models have zeros for these, which would hide a term that is left out.
    for name, values in model.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            values.normal_(std=0.1)
        elif name.endswith("running_var"):
            values.uniform_(0.5, 1.5)
    return model.bfloat16().eval().requires_grad_(False)


def _forward(network: str, model: Any, x: Tensor) -> Tensor:
    if network != "gpt-2":
        return model(x).logits if network == "resnet-34" else model(x)
    # The model's own forward reads its positions on the host, which a graph cannot record.
    body = model.transformer
    hidden = body.wte(x) + body.wpe.weight[: x.shape[1]]
    for block in body.h:
        hidden = as_tuple(block(hidden))[0]
    return model.lm_head(body.ln_f(hidden))


@functools.cache
def _merged_weights(device: str) -> tuple[Tensor, Tensor]:
    mlp = _stock("llama-3-8b-mlp", device)
    return torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]), mlp.down_proj.weight


def _merged_mlp(w_gate_and_up: Tensor, w_down: Tensor, x: Tensor) -> Tensor:
    gate, up = nn.functional.linear(x, w_gate_and_up).chunk(2, -1)
    return nn.functional.linear(nn.functional.silu(gate) * up, w_down)


def _fold_norms(model: Any, converted: dict[str, str], is_fused: bool) -> None:
    """Outside the converted blocks, every contender has its batch norms folded into the convolutions."""
    for name, module in list(model.named_modules()):
        if any(f"{name}.".startswith(f"{block}.") for block in converted):
            continue
        if isinstance(module, resnet.ResNetConvLayer | resnet.ResNetShortCut):
            folded = fuse_conv_bn_eval(module.convolution.float(), module.normalization.float())
            module.convolution = folded.to(torch.bfloat16, memory_format=torch.channels_last)
            module.normalization = nn.Identity()
        if is_fused and isinstance(module, resnet.ResNetBasicLayer):
            module.forward = types.MethodType(_block_in_cudnn, module)


def _block_in_cudnn(block: Any, x: Tensor) -> Tensor:
    first, second = (layer.convolution for layer in block.layer)
    hidden = torch.cudnn_convolution_relu(x, first.weight, first.bias, first.stride, (1, 1), (1, 1), 1)
    return torch.cudnn_convolution_add_relu(
        hidden, second.weight, block.shortcut(x), 1, second.bias, (1, 1), (1, 1), (1, 1), 1
    )
