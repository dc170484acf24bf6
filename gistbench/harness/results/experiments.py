"""What an experiment's plan says about how its results are to be read. Reading it needs no torch."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from gistbench.harness.data.records import read_record

PLAN_FILE, PLAN_FORMAT_VERSION = "plan.json", 4


def read_plan(folder: Path) -> dict[str, Any]:
    """As the current format has it."""
    plan = read_record(folder / PLAN_FILE, PLAN_FORMAT_VERSION, "Restore it, or start the experiment in another --out.")
    if plan["format_version"] < 2:
        plan |= {"metric": "auc", "scores_start": False}
    if plan["format_version"] < 3:
        plan |= {"left_out": plan["diverged"], "caveats": []}
    if plan["format_version"] < 4:
        plan |= {"first_seed": 0}
    return plan


def slug_of(variant: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", variant)[:80].strip("-")


def run_label(variant: str, seed: int) -> str:
    """Of a run's folder, and of its last weights in the results."""
    return f"{slug_of(variant)}-seed{seed}"


@dataclass(frozen=True)
class Experiment:
    variants: list[str]  # the control first
    seeds: range
    suites: list[str]
    metric: str
    left_out: dict[str, str]  # the variants that are not judged, and why
    caveats: list[str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        plan = read_plan(folder)
        rest = (plan[name] for name in ("metric", "left_out", "caveats"))
        seeds = range(plan["first_seed"], plan["first_seed"] + plan["seeds"])
        return cls(list(plan["variants"]), seeds, list(plan["suites"]), *rest)

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """The one whose folder or results these are, if any."""
        folders = [path, path.resolve().parent] if path.resolve().name == "results" else [path]
        owners = (folder for folder in folders if (folder / PLAN_FILE).is_file() and (folder / "results").is_dir())
        return next(map(cls.read, owners), None)

    @property
    def variant_of(self) -> dict[str, str]:
        return {run_label(name, seed): name for name in self.variants for seed in self.seeds}

    @property
    def judged(self) -> list[str]:
        return [name for name in self.variants if name not in self.left_out]

    @property
    def notes(self) -> list[str]:
        return [*self.left_out.values(), *self.caveats]

    def judged_rows(self, results: pd.DataFrame) -> pd.DataFrame:
        """The surviving seeds of a variant that stopped are its lucky ones, and are not even ranked."""
        return results[~results["variant"].isin(self.left_out)]
