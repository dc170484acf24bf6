"""The `run` command that would supply what a comparison lacks."""

import shlex
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import pandas as pd

from analysis.report.study import NEVER_DECIDE
from analysis.stats.scores import identities, tasks_of
from analysis.stats.variants import Identity, find_variant
from gistbench.harness.data.suites.catalogue import is_suite
from gistbench.harness.data.suites.own_table import table_arguments
from gistbench.harness.methods.names import built_in
from gistbench.models.card import read_card
from gistbench.models.catalogue import checkpoints_in, shipped_models

# Its pair does both tasks.
_ARCH = "petrel"


def supplying_command(names: Sequence[str], results: pd.DataFrame | None, paths: Sequence[Path]) -> str:
    """As a sentence; empty where nothing is lacking that `run` knows by name."""
    suites = [] if results is None else [rows for _, rows in results.groupby("suite")]
    found = [(rows, {name: find_variant(identities(rows), name).models for name in names}) for rows in suites]
    rows, present = max(found, key=lambda each: _nearness(*each), default=(None, {name: [] for name in names}))
    partners = [model for models in present.values() for model in models]
    wanted = list(dict.fromkeys(model for name in names for model in _lacking(name, present[name], partners)))
    if not wanted:
        return ""
    words = ["gistbench", "run", *(["starter"] if rows is None else _scope(rows, partners))]
    words += [word for model in wanted for word in ("--model", model)]
    folder = next((path for path in paths if not path.is_file()), Path("results"))
    command = shlex.join(words + ["--results", str(folder)] * (folder != Path("results")))
    # Results keep neither a file's folder nor how it was read.
    as_before = ", with the file's path and any other flags as before" * ("--target" in words)
    return f"To score what is missing{as_before}: {command}"


def _nearness(rows: pd.DataFrame, present: dict[str, list[Identity]]) -> tuple[bool, int]:
    return rows["suite"].iloc[0] not in NEVER_DECIDE, sum(map(bool, present.values()))


def _lacking(name: str, own: list[Identity], partners: list[Identity]) -> list[str]:
    """An arm pairs within an architecture, and comes from its partner's training run if that is at hand."""
    if name in built_in():
        return [] if own else [name]
    # An experiment's models have no partners but its own.
    arms = [each for each in partners if each["arm"] and not each["variant"]]
    if not any(each["arm"] for each in partners):
        return [model for model in shipped_models() if model == f"{name}-{_ARCH}" and not own]
    return [
        model
        for partner in arms
        if partner["arch"] not in [each["arch"] for each in own]
        for model in _trained_beside(partner, name) or {f"{name}-{partner['arch']}"} & set(shipped_models())
    ]


def _trained_beside(partner: Identity, arm: str) -> list[str]:
    folders = [Path(value) for flag, value in pairwise(shlex.split(partner["command"] or "")) if flag == "--out"]
    cards = {path: read_card(path) for folder in folders for path in checkpoints_in(folder)}
    wanted = arm, partner["recipe"], partner["train_seed"]
    return [str(path) for path, card in cards.items() if (card.arm, card.recipe, card.train_seed) == wanted]


def _scope(rows: pd.DataFrame, partners: list[Identity]) -> list[str]:
    """The suite, and the flags that give the partners' own splits."""
    rows = rows[rows["method"].isin([each.label for each in partners])] if partners else rows
    suite, tasks = rows["suite"].iloc[0], tasks_of(rows)
    words = [suite] if is_suite(suite) else table_arguments(suite) or ["SUITE"]
    # A file's target may have been declared to be of another kind than its values suggest.
    if (tasks == "regression").any() or "--target" in words:
        words += ["--task", tasks.iloc[0] if tasks.nunique() == 1 else "all"]
    if rows["dataset"].nunique() < rows["datasets_official"].groupby(tasks).max().sum():
        words += ["--datasets", ",".join(rows["dataset"].unique())]
    if (rows["splits_asked"] < rows["splits_official"]).any():
        words += ["--splits", str(rows["splits_asked"].max())]
    members = next((each["n_estimators"] for each in partners if each.inference), None)
    return words + ["--members", str(members)] * isinstance(members, int)
