"""What is measured: the jobs, and the forms in which each library can do them."""

import math
from dataclasses import dataclass

import numpy as np

from bench.harness.results import library_of
from bench.harness.suite import dimensions
from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.kernel.buffer import Buffer, blank

ITEM_BYTES = 2
GROUPS = 32
RMS_NORM_EPS, EPS = 1e-6, 1e-5


@dataclass(frozen=True)
class Op:
    """Tensors go by name. The first output of a loss is the mean over rows."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Tensors of the job's full shape that must be read or written, forward and backward together.
    passes: int
    # Beside those at every job. "with_grad" returns the gradient itself, and "in_place" writes over an input.
    contenders: str


OPS = {
    "softmax": Op(("logits",), ("y",), 2, "quack"),
    "softmax_autograd": Op(("logits", "dy"), ("y", "dlogits"), 5, "quack"),
    "cross_entropy": Op(
        ("logits", "target"),
        ("loss", "dlogits"),
        2,
        "ours:with_grad ours:new_upstream quack quack:in_place quack:with_grad quack:with_grad_in_place "
        "liger:with_grad liger:cute liger:cute_with_grad",
    ),
    "rms_norm": Op(
        ("x", "weight", "dy"),
        ("y", "dx", "dweight"),
        5,
        "quack liger:in_place liger:cute liger:cute_in_place",
    ),
    "layer_norm": Op(
        ("x", "weight", "bias", "dy"), ("y", "dx", "dweight", "dbias"), 5, "quack:no_autograd liger:cute"
    ),
    "jsd": Op(("logits", "teacher"), ("loss", "dlogits"), 3, "ours:per_row liger:cute"),
    "group_norm": Op(("x", "weight", "bias"), ("y",), 2, ""),
}
_AT_EVERY_JOB = ("ours", "torch", "compile", "compile:default_mode", "liger")
_LIBRARIES = ("ours", "torch", "compile", "quack", "liger")
_WIDEST_CUTE_NORM = 8192


@dataclass(frozen=True)
class Job:
    op: str
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.op}/{dimensions(self.shape)}"

    @property
    def contenders(self) -> list[str]:
        names = [*_AT_EVERY_JOB, *OPS[self.op].contenders.split()]
        names = [name for name in names if self._liger_uses_cute or not name.startswith("liger:cute")]
        return sorted(names, key=lambda name: (_LIBRARIES.index(library_of(name)), ":" in name))

    @property
    def _liger_uses_cute(self) -> bool:
        """Elsewhere it falls back on its Triton kernels, which have their own rows."""
        width = self.shape[-1]
        return width <= _WIDEST_CUTE_NORM if self.op.endswith("norm") else width % 8 == 0

    def shape_of(self, tensor: str) -> tuple[int, ...]:
        if tensor in ("weight", "bias", "dweight", "dbias"):
            return (self.shape[1],)
        return {"loss": (), "target": self.shape[:1]}.get(tensor, self.shape)

    @property
    def least_bytes(self) -> int:
        """Traffic to and from memory. Vectors are left out, which can only lower a share."""
        return math.prod(self.shape) * ITEM_BYTES * OPS[self.op].passes

    @property
    def least_memory(self) -> int:
        """Inputs, outputs and gradients, none written over another."""
        item_bytes = {"target": 8, "loss": 4}
        tensors = OPS[self.op].inputs + OPS[self.op].outputs
        return sum(math.prod(self.shape_of(name)) * item_bytes.get(name, ITEM_BYTES) for name in tensors)


def blanks_of(job: Job) -> list[Buffer]:
    """Layouts with no memory, which are enough to plan."""
    dtypes = {"target": np.dtype(np.int64)}
    return [blank(job.shape_of(name), dtypes.get(name, BFLOAT16)) for name in OPS[job.op].inputs]


_VOCABULARIES = ((8192, 50257), (4096, 128256), (4096, 262144))
_HIDDEN_STATES = ((32768, 4096), (4096, 65536))
LARGE_JOBS = [
    *(Job(op, shape) for op in ("softmax", "cross_entropy") for shape in _VOCABULARIES),
    *(Job(op, shape) for op in ("rms_norm", "layer_norm") for shape in _HIDDEN_STATES),
    Job("jsd", (4096, 151936)),
    Job("group_norm", (4, 512, 128, 128)),
]
# Here the host takes about as long as the GPU, or longer.
SMALL_JOBS = [
    Job("softmax_autograd", (8192, 4096)),
    Job("cross_entropy", (1024, 50304)),
    Job("rms_norm", (2048, 1024)),
    Job("layer_norm", (8192, 4096)),
]
JOBS = LARGE_JOBS + SMALL_JOBS
