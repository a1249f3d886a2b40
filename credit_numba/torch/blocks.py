"""Recognises the blocks that a pipelined op can run, as they are at the time of a call.

Each reader returns a block's parts, or None if the op would leave something out: a hook, an adapter, a
quantised layer or a norm that is training. Classes are known by name, so that no library is imported.
The readers use `_modules` and `_parameters`, since `Module.__getattr__` takes a microsecond.
"""

from typing import Any, NamedTuple

from torch import nn

from credit_numba.torch.overrides import has_stock_forward

_HF_ACTIVATIONS = "transformers.activations"
_ACTIVATIONS = {
    (nn.ReLU.__module__, "ReLU"): "relu",
    (nn.SiLU.__module__, "SiLU"): "silu",
    (_HF_ACTIVATIONS, "SiLUActivation"): "silu",
    (_HF_ACTIVATIONS, "GELUActivation"): "gelu",
    (_HF_ACTIVATIONS, "NewGELUActivation"): "gelu_tanh",
    (_HF_ACTIVATIONS, "FastGELUActivation"): "gelu_tanh",
    (_HF_ACTIVATIONS, "GELUTanh"): "gelu_tanh",
}
_CONV_1D = "transformers.pytorch_utils", "Conv1D"
_CONV_LAYER = "transformers.models.resnet.modeling_resnet", "ResNetConvLayer"
_NORMS = nn.BatchNorm2d, nn.SyncBatchNorm
_SAME_SIZE = (1, 1), (1, 1), (1, 1), 1, "zeros"


class Parts(NamedTuple):
    weights: list[Any]  # as the module keeps them
    vectors: list[Any]  # biases or None, or each norm's bias, weight, mean and variance
    constants: list[Any]
    shortcut: nn.Module | None = None


def _name(module: Any) -> tuple[str, str]:
    return type(module).__module__, type(module).__name__


def _is_bare(module: nn.Module) -> bool:
    """Whether a call that records no gradient runs its stock `forward`, and nothing else."""
    is_wrapped = module._forward_hooks or module._forward_pre_hooks or "forward" in module.__dict__
    return not is_wrapped and has_stock_forward(module)


def _is(module: Any, kind: type) -> bool:
    return type(module) is kind and _is_bare(module)


def _activation(module: Any) -> str | None:
    if type(module) is nn.GELU:
        name: str | None = "gelu_tanh" if module.approximate == "tanh" else "gelu"
    else:
        name = _ACTIVATIONS.get(_name(module))
    return name if name and _is_bare(module) else None


def _basic_block(layers: list[tuple[Any, Any]], relus: list[Any], shortcut: Any) -> Parts | None:
    if not all([_is(each, nn.ReLU) for each in relus]):
        return None
    weights, vectors, constants = [], [], ["relu"]
    for conv, norm in layers:
        if not (_is(conv, nn.Conv2d) and type(norm) in _NORMS and _is_bare(norm)) or norm.training:
            return None
        settings = conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode
        weight, bias = _weight_and_bias(conv)
        if settings != _SAME_SIZE or bias is not None or weight is None or weight.shape[2:] != (3, 3):
            return None
        (scale, shift), statistics = _weight_and_bias(norm), norm._buffers
        mean, variance = statistics.get("running_mean"), statistics.get("running_var")
        if scale is None or shift is None or mean is None or variance is None:
            return None
        weights.append(weight)
        vectors += [shift, scale, mean, variance]
        constants.append(norm.eps)
    return Parts(weights, vectors, constants, shortcut)


def _weight_and_bias(layer: nn.Module) -> tuple[Any, Any]:
    """Two Nones if either is no parameter, as under FSDP or in a replica of `DataParallel`."""
    own = layer._parameters
    return (own["weight"], own["bias"]) if "weight" in own and "bias" in own else (None, None)


def _numbered_layers(block: nn.Module) -> list[tuple[Any, Any]]:
    inner = block._modules
    return [(inner.get("conv1"), inner.get("bn1")), (inner.get("conv2"), inner.get("bn2"))]


def torchvision_block(block: Any) -> Parts | None:
    return _basic_block(_numbered_layers(block), [block._modules.get("relu")], block.downsample)


def timm_block(block: Any) -> Parts | None:
    extras, inner = (block.drop_block, block.aa, block.se, block.drop_path), block._modules
    if not all([each is None or _is(each, nn.Identity) for each in extras]):
        return None
    return _basic_block(_numbered_layers(block), [inner.get("act1"), inner.get("act2")], block.downsample)


def transformers_block(block: Any) -> Parts | None:
    pair, shortcut = block._modules.get("layer"), block.shortcut
    if not _is(pair, nn.Sequential):
        return None
    halves = list(pair._modules.values())
    if len(halves) != 2 or not all([_name(each) == _CONV_LAYER and _is_bare(each) for each in halves]):
        return None
    first, second = halves[0]._modules, halves[1]._modules
    if not _is(second.get("activation"), nn.Identity):
        return None
    layers = [(each.get("convolution"), each.get("normalization")) for each in (first, second)]
    relus = [first.get("activation"), block._modules.get("activation")]
    return _basic_block(layers, relus, None if _is(shortcut, nn.Identity) else shortcut)


def gpt2_mlp(mlp: Any) -> Parts | None:
    inner = mlp._modules
    layers, dropout = (inner.get("c_fc"), inner.get("c_proj")), inner.get("dropout")
    if not all([_name(each) == _CONV_1D and _is_bare(each) for each in layers]):
        return None
    activation = _activation(inner.get("act"))
    if not (activation and _is(dropout, nn.Dropout)) or dropout.training:
        return None
    (w1, bias1), (w2, bias2) = _weight_and_bias(layers[0]), _weight_and_bias(layers[1])
    return Parts([w1, w2], [bias1, bias2], [activation])


def gated_mlp(mlp: Any) -> Parts | None:
    inner = mlp._modules
    gate, up, down = inner.get("gate_proj"), inner.get("up_proj"), inner.get("down_proj")
    activation = _activation(inner.get("act_fn"))
    if not (activation and _is(gate, nn.Linear) and _is(up, nn.Linear) and _is(down, nn.Linear)):
        return None
    (w1, bias1), (w2, bias2) = _weight_and_bias(gate), _weight_and_bias(down)
    w_up, bias_up = _weight_and_bias(up)
    return Parts([w1, w2, w_up], [bias1, bias2], [activation]) if bias_up is None else None
