"""The forward and backward passes over the chunks, on plain tensors and outside autograd."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from credit_numba.ops.head import chunks
from credit_numba.ops.head.call import BIAS, GRADIENTS, HIDDEN, LOGITS, WEIGHT, HeadCall
from credit_numba.ops.head.products import Products, new_logits, sum_dtype
from credit_numba.rowwise.frontend.chunks import Chunk
from credit_numba.rowwise.frontend.graph import FIRST_ROW, VARYING
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.torch.arrays import as_tensor, layout_of, torch_dtype
from credit_numba.torch.backward import inherited

Tensors = list[torch.Tensor]


def forward(call: HeadCall, tensors: Arguments, wrt: Sequence[str], keeps: str) -> tuple[Tensors, Tensors]:
    """The results, and what `keeps` names."""
    sweep = _Sweep(call, tensors, wrt)
    results = sweep.new_results()
    if keeps == GRADIENTS:
        kept = sweep.gradients([call.options.unit_upstream], results)
    else:
        sweep.write_results(results)
        kept = [sweep.room] if keeps == LOGITS else []
    if call.options.is_summed:
        results = [results[0].sum(dtype=sum_dtype(results[0].dtype))]
    return results, kept


def backward(
    call: HeadCall,
    tensors: Arguments,
    wrt: Sequence[str],
    keeps: str,
    kept: Tensors,
    upstreams: Sequence[torch.Tensor | None],
    may_overwrite: bool,
) -> Tensors:
    """The gradients for `wrt`. It empties `kept`, so that each is freed once it is used.

    If `kept` is empty already, it computes them again in the same way, and so gives the same bits.
    """
    if keeps == GRADIENTS:
        unit = call.options.unit_upstream
        sums = kept or _Sweep(call, tensors, wrt).gradients([unit])
        # Taken from the list one by one, since the weight's sums and its gradient together set the peak.
        return [_scaled(sums.pop(0), upstreams[0], unit, tensors[name].dtype, may_overwrite) for name in wrt]
    sweep = _Sweep(call, tensors, wrt, kept.pop() if kept else None, may_overwrite)
    sums = sweep.gradients(upstreams, is_final=True)
    del sweep  # and its chunk, before the casts allocate
    return [sums.pop(0).to(tensors[name].dtype) for name in wrt]


class _Sweep:
    """One visit to each chunk. They all take turns in `room`."""

    def __init__(
        self,
        call: HeadCall,
        tensors: Arguments,
        wrt: Sequence[str],
        logits: torch.Tensor | None = None,
        may_overwrite: bool = True,
    ) -> None:
        self._call, self._tensors, self._wrt, self._logits = call, tensors, wrt, logits
        self._layout = layout_of(call.rows.op, call.row_arguments(tensors))
        most_rows = call.most_rows(tensors, wrt) if logits is None else len(logits)
        self._chunks = chunks.cut(tensors[HIDDEN].shape[:-1], most_rows)
        self._products = Products(tensors[WEIGHT], tensors.get(BIAS), call.options.dtype)
        if logits is not None and may_overwrite:
            self.room = logits
        else:
            rows = self._chunks[0].rows.stop if self._chunks else 0
            self.room = new_logits(tensors[WEIGHT], rows, call.options.dtype)

    def new_results(self) -> Tensors:
        return [
            self.room.new_empty(shape, dtype=torch_dtype(dtype))
            for shape, (_, dtype) in zip(self._layout.shapes, self._layout.results, strict=True)
        ]

    def write_results(self, results: Tensors) -> None:
        rows = self._call.rows
        for chunk, _, arguments in self._visit():
            rows.op.run(arguments, rows.schedule, tuple(self._parts(chunk, results)))

    def gradients(
        self, upstreams: Sequence[Any], results: Sequence[Any] = (), is_final: bool = False
    ) -> Tensors:
        """One for each of `wrt`, not yet rounded. It also writes `results`, if there are any."""
        call, layout = self._call, self._layout
        sums = {name: self._new_sum(name, is_final) for name in self._wrt}
        others = [name for name in self._wrt if name in call.rows.names]
        of_logits = [call.logits_name] * (len(others) < len(sums))
        gradient = call.rows.op.gradient((*of_logits, *others), with_value=bool(results))
        for chunk, hidden, arguments in self._visit():
            dlogits = self._matrix(self.room, chunk)
            parts = {name: chunk.of(sums[name], layout.arguments[name]) for name in others}
            written = [part if self._is_written_once(name) else None for name, part in parts.items()]
            out = *self._parts(chunk, results), *[_shaped(dlogits, chunk) for _ in of_logits], *written
            flat = gradient.with_upstream(
                arguments, upstreams if call.options.is_summed else self._parts(chunk, upstreams)
            )
            found = gradient.run(flat, inherited(gradient, flat, call.rows.schedule), out)
            for part, term, given in zip(
                parts.values(), found[len(found) - len(parts) :], written, strict=True
            ):
                if given is None:
                    part += as_tensor(term).to(part.device)
            if HIDDEN in sums:
                self._products.write_hidden_gradient(dlogits, _flat(sums[HIDDEN])[chunk.rows])
            if WEIGHT in sums:
                self._products.add_weight_gradient(
                    dlogits, hidden, sums[WEIGHT], is_first=not chunk.rows.start
                )
            if BIAS in sums:
                sums[BIAS] += dlogits.sum(0, dtype=sums[BIAS].dtype)
        return list(sums.values())

    def _visit(self) -> Iterator[tuple[Chunk, torch.Tensor, Arguments]]:
        """Each chunk, its rows of `hidden` as a matrix, and the row function's arguments, with its logits."""
        call, tensors = self._call, self._tensors
        for chunk in self._chunks:
            hidden = _flat(tensors[HIDDEN][chunk.slices].to(call.options.dtype))
            logits = self._matrix(self.room if self._logits is None else self._logits, chunk)
            if self._logits is None:
                self._products.write_logits(hidden, logits)
            parts = {
                name: chunk.of(tensors[name], self._layout.arguments[name]) for name in call.rows.names[1:]
            }
            arguments = call.row_arguments(parts, _shaped(logits, chunk))
            if self._layout.numbers_rows:
                arguments[FIRST_ROW] = chunk.rows.start
            if varying := [name for name, part in parts.items() if part.numel() == 1 < tensors[name].numel()]:
                arguments[VARYING] = tuple(varying)
            yield chunk, hidden, arguments

    def _matrix(self, room: torch.Tensor, chunk: Chunk) -> torch.Tensor:
        return room[: chunk.rows.stop - chunk.rows.start, : len(self._tensors[WEIGHT])]

    def _parts(self, chunk: Chunk, arrays: Sequence[Any]) -> list[Any]:
        """Of arrays that are shaped as the results."""
        pairs = zip(arrays, self._layout.results, strict=False)
        return [None if array is None else chunk.of(array, labels) for array, (labels, _) in pairs]

    def _is_written_once(self, name: str) -> bool:
        is_here = self._tensors[name].device == self.room.device
        return is_here and not self._layout.is_summed(self._layout.arguments[name])

    def _new_sum(self, name: str, is_final: bool) -> torch.Tensor:
        tensor, dtype = self._tensors[name], self._call.sum_dtype(self._tensors, name)
        # A lone product sums in float32 by itself.
        is_lone = name == WEIGHT and len(self._chunks) == 1 and tensor.dtype == self._call.options.dtype
        if (is_final and is_lone) or (name in self._call.rows.names and self._is_written_once(name)):
            return tensor.new_empty(tensor.shape)
        is_overwritten = name in (HIDDEN, WEIGHT) and self._chunks
        return (tensor.new_empty if is_overwritten else tensor.new_zeros)(tensor.shape, dtype=dtype)


def _flat(rows: torch.Tensor) -> torch.Tensor:
    return rows.flatten(0, -2) if rows.ndim > 1 else rows[None]


def _shaped(matrix: torch.Tensor, chunk: Chunk) -> torch.Tensor:
    return matrix.view(*chunk.shape, matrix.shape[1])


def _times(total: Any, upstream: Any, factor: Any, dtype: Any) -> Any:
    """Ignored rows have no gradient even under the infinite upstream of a mean over no rows."""
    return np.where(total == 0, 0, total * (upstream * factor)).astype(dtype)


_scale = RowFunction.of(_times, widens=True)


def _scaled(
    total: torch.Tensor, upstream: Any, unit: float, dtype: torch.dtype, may_overwrite: bool
) -> torch.Tensor:
    """The gradient, from that for the upstream `unit`, in one read and one write."""
    result = total if may_overwrite and total.dtype == dtype else torch.empty_like(total, dtype=dtype)
    arguments = {
        "total": torch.atleast_1d(total),
        "upstream": upstream.to(total.device),
        "factor": 1 / unit,
        "dtype": str(dtype).removeprefix("torch."),
    }
    _scale.run(arguments, None, torch.atleast_1d(result))
    return result
