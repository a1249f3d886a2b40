"""Inputs, and comparisons with float64 PyTorch."""

import torch


def leaf(*shape, device="cpu", dtype=torch.float32):
    return torch.randn(shape).to(device, dtype).requires_grad_()


def exact(tensor):
    if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point():
        return tensor
    return tensor.detach().double().requires_grad_(tensor.requires_grad)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_near(actual, expected):
    """Within float32's error, or one rounding of a half-precision result, of the largest element."""
    tolerance = max(2e-5, torch.finfo(actual.dtype).eps)
    finite = expected.detach().nan_to_num(0, 0, 0).abs()
    scale = finite.max().item() if finite.numel() else 0
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=0, atol=tolerance * (scale or 1), equal_nan=True
    )


def assert_same_function(function, reference, *arguments):
    """Compares the results, and the gradients for random upstreams."""
    doubles = [exact(argument) for argument in arguments]
    results, expected = as_tuple(function(*arguments)), as_tuple(reference(*doubles))
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted)
    upstreams = [torch.randn(result.shape).to(result) for result in results]
    gradients = torch.autograd.grad(results, _tracked(arguments), upstreams)
    wanted = torch.autograd.grad(expected, _tracked(doubles), [exact(each) for each in upstreams])
    for gradient, each in zip(gradients, wanted, strict=True):
        assert_near(gradient, each)


def _tracked(arguments):
    return [argument for argument in arguments if getattr(argument, "requires_grad", False)]
