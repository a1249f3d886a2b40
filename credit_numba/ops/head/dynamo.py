"""What `torch.compile` traces in place of a head's call: one node, which the custom op then replaces."""

from typing import Any

import torch

from credit_numba.ops.head import binding
from credit_numba.torch.dynamo import decoded_call


@torch.compiler.allow_in_graph
def node(*call: Any) -> Any:
    return binding.run(*decoded_call(*call))
