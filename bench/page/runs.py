"""Where and when each benchmark ran."""

from bench.harness.markdown import table
from bench.page.saved import Saved


def runs(saved: Saved) -> str:
    environments = {
        "ops": saved.ops.environment,
        "head": saved.head.environment,
        "step": saved.step.environment,
        "language": saved.language.environment,
        "rows": saved.rows.environment,
        "model": saved.model.environments.get("softmax", {}),
        "pipelines": saved.pipelines.environment,
        "calls": saved.calls.environment,
    }
    rows = [
        [
            f"[{name}](../bench/results/{name}.{'md' if (saved.folder / f'{name}.md').exists() else 'json'})",
            *(environment.get(field, "") for field in ("card", "driver", "torch", "numba-cuda")),
            environment.get("date", "").partition("T")[0],
        ]
        for name, environment in environments.items()
    ]
    return table(["Full results", "Card", "Driver", "PyTorch", "numba-cuda", "Date"], rows)
