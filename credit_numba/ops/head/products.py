"""The linear layer's three matrix products, on one chunk of rows."""

import torch

# cuBLAS's quick kernels need lengths and strides that are multiples of 8, which 50,257 classes are not. So
# the logits' rows are padded, and the last few classes get small products of their own.
_MULTIPLE, _PADDED_MULTIPLE = 8, 64


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def new_logits(weight: torch.Tensor, rows: int, dtype: torch.dtype) -> torch.Tensor:
    """Room for the logits of so many rows, with its padding."""
    classes = weight.shape[0]
    padded = classes + -classes % _PADDED_MULTIPLE if classes % _MULTIPLE else classes
    return weight.new_empty((rows, padded), dtype=dtype)


class Products:
    """Its methods take matrices of `dtype`, with one row for each row of the chunk."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype) -> None:
        self._weight, self._bias = weight.to(dtype), None if bias is None else bias.to(dtype)
        classes = len(weight)
        whole = classes - classes % _MULTIPLE - _MULTIPLE  # so that the rest is never a single column
        is_split = whole > 0 and classes % _MULTIPLE
        self._parts = [slice(0, whole), slice(whole, classes)] if is_split else [slice(None)]

    def write_logits(self, hidden: torch.Tensor, logits: torch.Tensor) -> None:
        for part in self._parts:
            if self._bias is None:
                torch.mm(hidden, self._weight[part].T, out=logits[:, part])
            else:
                torch.addmm(self._bias[part], hidden, self._weight[part].T, out=logits[:, part])

    def write_hidden_gradient(self, dlogits: torch.Tensor, dhidden: torch.Tensor) -> None:
        for number, part in enumerate(self._parts):
            _accumulate(dhidden, dlogits[:, part], self._weight[part], is_first=not number)

    def add_weight_gradient(
        self, dlogits: torch.Tensor, hidden: torch.Tensor, dweight: torch.Tensor, is_first: bool
    ) -> None:
        for part in self._parts:
            _accumulate(dweight[part], dlogits[:, part].T, hidden, is_first)


def _accumulate(total: torch.Tensor, a: torch.Tensor, b: torch.Tensor, is_first: bool) -> None:
    """Adds `a @ b` to `total`, which may be of a wider dtype. The first term overwrites it, unread."""
    beta = 0 if is_first else 1
    if total.is_cuda and total.dtype != a.dtype:
        torch.addmm(total, a, b, out_dtype=total.dtype, beta=beta, out=total)
    else:  # only CUDA has out_dtype
        torch.addmm(total, a.to(total.dtype), b.to(total.dtype), beta=beta, out=total)
