"""Which axis of a call each dimension of a device mesh divides, and the local tensors that follow."""

import math
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import dense_strides
from credit_numba.rowwise.frontend.batch import ALONG_ROW, Labels, is_inside_row
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.torch.arrays import as_tensor, axis_lengths, layout_of, result_shapes


class Split:
    def __init__(self, op: OpImpl, arguments: Arguments) -> None:
        self.arguments, self.layout = arguments, layout_of(op, arguments)
        given = {name: value for name, value in arguments.items() if isinstance(value, DTensor)}
        first, *others = given
        self.mesh = given[first].device_mesh
        for name in others:
            if given[name].device_mesh != self.mesh:
                raise ArgumentError(
                    f"{first} is on {self.mesh} and {name} on {given[name].device_mesh}; put them on one mesh"
                )
        # For each dimension of the mesh, the argument that decides and the label of its sharded axis.
        deciding = [self._deciding(given, dimension) for dimension in range(self.mesh.ndim)]
        self.labels = [label for _, label in deciding]
        self.cut_rows = {at: name for at, (name, label) in enumerate(deciding) if (label or 0) < 0}
        self._by_rows = [None if at in self.cut_rows else label for at, label in enumerate(self.labels)]

    @property
    def rows(self) -> int:
        lengths = axis_lengths(self.layout, self.arguments)
        return math.prod([length for label, length in lengths.items() if label is not None and label >= 0])

    @property
    def width(self) -> int:
        return axis_lengths(self.layout, self.arguments)[ALONG_ROW]

    def spans_columns(self, name: str) -> bool:
        return any(map(is_inside_row, self.layout.arguments.get(name, ())))

    def _deciding(self, given: Arguments, dimension: int) -> tuple[str, int | None]:
        """The largest arrays stay where they are, and a parameter that is sharded is gathered."""
        rank = len(self.layout.row_labels)
        for name, value in sorted(given.items(), key=lambda item: -item[1].ndim):
            placement = value.placements[dimension]
            label = self.layout.arguments[name][placement.dim] if type(placement) is Shard else None
            if label is not None and (label >= 0 or value.ndim == rank):
                return name, label
        return "", None

    def local_arguments(self) -> Arguments:
        return self.arguments | {name: self.local(name) for name in self.layout.arguments}

    def local(self, name: str) -> torch.Tensor:
        """This rank's part. What several ranks share gets a partial gradient from each."""
        value, labels = self.arguments[name], self.layout.arguments[name]
        if not isinstance(value, DTensor):
            value = DTensor.from_local(as_tensor(value), self.mesh, [Replicate()] * self.mesh.ndim)
        wanted = self._placements(labels, self.labels, Replicate())
        if wanted != value.placements:
            value = value.redistribute(placements=wanted)
        return value.to_local(grad_placements=self._placements(labels, self.labels, Partial()))

    def distributed(self, results: list[torch.Tensor]) -> list[DTensor]:
        """The op's results, from each rank's for its rows. A loss is summed over the ranks."""
        shapes = result_shapes(self.layout, self.arguments)
        return [
            self._joined(result, labels, shape) if shape else self._summed(result)
            for result, (labels, _), shape in zip(results, self.layout.results, shapes, strict=True)
        ]

    def total(self, local: torch.Tensor) -> torch.Tensor:
        """A sum over all rows from that over this rank's, for each rank to use on its own rows."""
        return self._summed(local).to_local(grad_placements=self._placements((), self._by_rows, Partial()))

    def _summed(self, local: torch.Tensor) -> DTensor:
        return self._joined(local, (), ()).redistribute(placements=[Replicate()] * self.mesh.ndim)

    def _joined(self, local: torch.Tensor, labels: Labels, shape: Any) -> DTensor:
        axes = (
            () if local.is_contiguous() else sorted(range(local.ndim), key=lambda axis: -local.stride(axis))
        )
        strides = dense_strides(shape, 1, axes)
        placements = self._placements(labels, self._by_rows, Partial())
        return DTensor.from_local(local, self.mesh, placements, shape=torch.Size(shape), stride=strides)

    @staticmethod
    def _placements(labels: Labels, split: list[int | None], absent: Any) -> tuple[Any, ...]:
        return tuple(
            Replicate() if label is None else Shard(labels.index(label)) if label in labels else absent
            for label in split
        )

    def first_column(self, width: int) -> int:
        """Where this rank's part of a cut row starts. DTensor cuts as `torch.chunk` does."""
        start = 0
        for dimension in self.cut_rows:
            chunk = -(-width // self.mesh.size(dimension))
            skipped = min(chunk * self.mesh.get_local_rank(dimension), width)
            start, width = start + skipped, min(chunk, width - skipped)
        return start

    def gathered(self, local: torch.Tensor) -> torch.Tensor:
        """From every rank that has a part of these rows, stacked on a new first axis."""
        placements = [Shard(0) if at in self.cut_rows else Replicate() for at in range(self.mesh.ndim)]
        return DTensor.from_local(local.unsqueeze(0), self.mesh, placements).full_tensor()
