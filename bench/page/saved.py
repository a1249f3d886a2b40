"""A folder of saved results. Each file is read when a block first needs it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench.calls import results as calls_results
from bench.head import results as head_results
from bench.language import results as language_results
from bench.model import results as model_results
from bench.ops import results as ops_results
from bench.pipelines import results as pipelines_results
from bench.rows import results as rows_results
from bench.step import results as step_results


@dataclass
class Saved:
    folder: Path

    @cached_property
    def ops(self) -> ops_results.Results:
        return ops_results.load(self.folder / "ops.json")

    @cached_property
    def language(self) -> language_results.Results:
        return language_results.load(self.folder / "language.json")

    @cached_property
    def head(self) -> head_results.Results:
        return head_results.load(self.folder / "head.json")

    @cached_property
    def step(self) -> step_results.Results:
        return step_results.load(self.folder / "step.json")

    @cached_property
    def rows(self) -> rows_results.Results:
        return rows_results.load(self.folder / "rows.json")

    @cached_property
    def model(self) -> model_results.Results:
        return model_results.load(self.folder / "model.json.gz")

    @cached_property
    def pipelines(self) -> pipelines_results.Results:
        return pipelines_results.load(self.folder / "pipelines.json")

    @cached_property
    def calls(self) -> calls_results.Results:
        return calls_results.load(self.folder / "calls.json")
