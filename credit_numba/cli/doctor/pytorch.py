"""PyTorch, if it is installed."""

import importlib
import importlib.util

from credit_numba.cli.doctor.finding import Finding
from credit_numba.dispatch import torch_private


def check() -> Finding:
    if importlib.util.find_spec("torch") is None:
        return Finding("note", "not installed, and needed only for tensors")
    torch = importlib.import_module("torch")
    if torch.version.hip:
        return Finding("note", f"{torch.__version__}, for ROCm, whose GPU tensors are not supported")
    if missing := torch_private.missing():
        text = f"{torch.__version__} lacks {', '.join(missing)}, so calls take the slower full path"
        return Finding("note", text, "For quick warm calls, update credit_numba, or use an earlier PyTorch.")
    return Finding("ok", torch.__version__)
