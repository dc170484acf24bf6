"""Check a tidy frame of results once, then find the part of it that a set of methods share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from analysis.stats.variants import Identity
from analysis.wording import counted, listed
from gistbench._errors import UserError
from gistbench._lists import MOST_DATASETS
from gistbench.tables.results_frame import COLUMNS, REQUIRED, SIZES, checked_rows, refuse, task_digests

DATASET = ["suite", "dataset"]
SPLIT = [*DATASET, "fold"]
UNNAMED_SUITE = "unnamed"

_ABOUT_DATASETS = ["problem_type", "n_rows", "n_features", "regime", "splits_official", "datasets_official"]
_ABOUT_DATASETS += ["n_classes", "minority_share", "generator", "gap_share", "category_share"]
_ABOUT_METHODS = ["arch", "arm", "beta", "train_seed", "stage", "recipe", "n_parameters", "digest", "provenance"]
_ABOUT_METHODS += ["step", "tables_seen", "train_seconds", "milestone", "variant"]
_BESIDE_ERRORS = ["crps", "coverage", "calibration_error", "time_train_s", "time_infer_s"]


def checked(results: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows, with every optional column present, and notes on what a reader must know."""
    if missing := [name for name in REQUIRED if name not in results.columns]:
        raise UserError(f"The results lack {counted(len(missing), 'column')}: {', '.join(missing)}.")
    if results.empty:
        raise UserError("The results are empty. Run `gistbench run` first, or point --results at its folder.")
    given = results.filter([*COLUMNS, "imputed"]).reset_index(drop=True)

    def place(row: Any) -> str:
        return "Method {!r} on split {} of {!r}".format(*given.loc[row, ["method", "fold", "dataset"]])

    notes, imputed = [], given.reindex(columns=["imputed"])["imputed"].isin([True])
    rows = checked_rows(given[~imputed], place)
    if imputed.any():
        methods = listed(given["method"][imputed].astype(str).unique())
        notes.append(f"Ignored {counted(imputed.sum(), 'imputed score')}, of {methods}.")
    if rows.empty:
        raise UserError("The results hold only imputed scores, which are never used. Give some that were measured.")

    types = {name: object if kind is str else float for name, kind in COLUMNS.items()}
    types |= {"dataset": str, "method": str, "fold": int}
    gaps = {kind: pd.Series(np.nan, rows.index, kind) for kind in (object, float)}
    rows = pd.DataFrame({name: rows[name].astype(kind) if name in rows else gaps[kind] for name, kind in types.items()})
    rows["suite"] = rows["suite"].where(rows["suite"].notna(), UNNAMED_SUITE).astype(str)
    # These two can only be seen once all sources are together.
    refuse(place, rows["fold"], rows.duplicated([*SPLIT, "method"]), "there once for a method and dataset")
    usual = rows.groupby(DATASET)["problem_type"].transform("first")
    refuse(place, rows["problem_type"], rows["problem_type"] != usual, "as in the dataset's other rows")
    rows["task"] = task_digests(rows["task"])
    rows["metric_error"] = rows["metric_error"].mask(rows["status"].isin(["failed"]))
    # Where results do not give it, guessing evenly stands in for class frequencies, which can only do better.
    guessing = np.log(rows["n_classes"].where(rows["n_classes"] > 1)).mask(rows["problem_type"] == "binary", 0.5)
    rows["chance_error"] = rows["chance_error"].fillna(guessing)
    return rows, notes


def identities(rows: pd.DataFrame) -> dict[str, Identity]:
    by_method = rows.groupby("method")
    known = by_method[_ABOUT_METHODS].first().assign(n_scores=by_method["metric_error"].count())
    return {label: Identity.of(label, about) for label, about in known.to_dict("index").items()}


def tasks_of(table: pd.DataFrame) -> pd.Series:
    """As `--task` names them, for each row or dataset."""
    return table["problem_type"].where(table["problem_type"] == "regression", "classification")


def unnested_tuning(rows: pd.DataFrame) -> list[str]:
    return [
        f"Tuning on {suite} is not nested: {', '.join(sorted(labels.unique()))} searched once a dataset, "
        "on rows that its test folds also hold."
        for suite, labels in rows["method"][rows["tuning"].isin(["per-dataset"])].groupby(rows["suite"])
    ]


def in_log_loss(rows: pd.DataFrame) -> pd.DataFrame:
    """Checked rows with log loss as the error of binary splits too. Scores that lack it are dropped."""
    # Here, since a leaderboard would take as long to import it as to do its work.
    from scipy.special import entr

    is_binary = rows["problem_type"] == "binary"
    error = rows["metric_error"].mask(is_binary & rows["metric_error"].notna(), rows["log_loss"])
    entropy = entr(rows["minority_share"]) + entr(1 - rows["minority_share"])
    changed = rows.assign(metric_error=error, chance_error=rows["chance_error"].mask(is_binary, entropy))
    return changed[error.notna() | rows["metric_error"].isna()]


@dataclass(frozen=True)
class Shared:
    """The datasets on which every one of some methods finished every split that was asked for."""

    errors: pd.DataFrame  # (suite, dataset, fold) by method, with no gaps
    datasets: pd.DataFrame  # what is known of those datasets
    left_out: pd.Series  # (suite, dataset) -> why
    failures: pd.DataFrame  # failed splits: (suite, dataset) by method, the datasets left out included
    limited_by: list[str]  # methods that were run on fewer splits than others, and so hold them back
    unverified: list[str] = field(default_factory=list)  # methods with scores that do not say what data they are of
    beside: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # other measures, of these splits and more

    @cached_property
    def means(self) -> pd.DataFrame:
        return self._by_dataset.mean()

    def splits_of(self, measure: str) -> pd.DataFrame:
        return self.beside[measure].reindex(self.errors.index)[self.errors.columns]

    def means_of(self, measure: str) -> pd.DataFrame:
        """Like `means`, for a column beside the error. A gap on any split leaves one for the dataset."""
        by_dataset = self.splits_of(measure).groupby(level=DATASET)
        return by_dataset.mean().where(by_dataset.count().eq(by_dataset.size(), axis=0))

    @cached_property
    def units(self) -> pd.Series:
        """By dataset, what the floor and a tie are shares of. Only an RMSE has a unit: that of predicting the mean.

        Where the results do not give that, the middle one of these methods stands in. The worst may have diverged.
        """
        typical = self.means.where(self.means > 0).median(axis=1).to_numpy()
        units = self.datasets["chance_error"].where(lambda error: error > 0, typical)
        return units.where(self.datasets["problem_type"] == "regression").fillna(1.0)

    @cached_property
    def dataset_of_split(self) -> np.ndarray:
        """For each row of `errors`, its place in `means` and in `datasets`."""
        return self._by_dataset.ngroup().to_numpy()

    @cached_property
    def _by_dataset(self) -> DataFrameGroupBy:
        return self.errors.groupby(level=DATASET)

    @property
    def shortfall(self) -> str:
        """How this falls short of the official benchmark, where the results say what that is."""
        used = self._by_dataset.size()
        official_splits = self.datasets["splits_official"].fillna(used).sum()
        official_datasets = self.datasets.groupby(["suite", tasks_of(self.datasets)])["datasets_official"].max().sum()
        gaps = []
        if len(used) < official_datasets:
            gaps.append(f"{len(used)} of the suite's {official_datasets:.0f} datasets")
        if used.sum() < official_splits:
            gaps.append(f"{used.sum()} of {'their' if gaps else 'the'} {official_splits:.0f} official splits")
        return " and ".join(gaps)

    @property
    def partial(self) -> bool:
        return bool(self.shortfall or self.limited_by or len(self.left_out))

    def omissions(self) -> list[str]:
        """Sentences that name the datasets left out, and why."""
        notes = [
            f"Left out {listed(group.index.get_level_values('dataset'), MOST_DATASETS)}: {reason}."
            for reason, group in self.left_out.groupby(self.left_out, sort=False)
        ]
        if self.limited_by:
            notes.append(
                f"Later splits of some methods are unused, since they were not run by {listed(self.limited_by)}."
            )
        return notes

    def require_some(self) -> None:
        if self.errors.empty:
            (_, dataset), reason = next(iter(self.left_out.items()))
            raise UserError(
                f"No dataset is complete for every method (on {dataset}, {reason}).\n"
                "Run every method on the same data to the end, or choose methods with --model."
            )

    def pooled(self, pools: Mapping[str, Sequence[str]]) -> "Shared":
        """With the mean of each pool's methods as one method."""

        places = {name: [*map(self.errors.columns.get_loc, runs)] for name, runs in pools.items()}

        def pool(table: pd.DataFrame) -> pd.DataFrame:
            values = table.to_numpy()
            # Taken around the first, a mean of equal scores is that score to the last bit, so ties stay ties.
            parts = {name: values[:, columns] for name, columns in places.items()}
            means = {name: part[:, 0] + (part - part[:, :1]).mean(axis=1) for name, part in parts.items()}
            return pd.DataFrame(means, table.index).rename_axis(columns="method")

        beside = {name: pool(self.splits_of(name)) for name in self.beside}
        unverified = [name for name, runs in pools.items() if set(runs) & set(self.unverified)]
        return replace(self, errors=pool(self.errors), beside=beside, unverified=unverified)

    def only(self, keep: pd.Series) -> "Shared":
        """The same methods on the datasets that `keep`, indexed like `datasets`, marks."""
        datasets = self.datasets[keep]
        errors = self.errors[self.errors.index.droplevel("fold").isin(datasets.index)]
        gaps = {"left_out": self.left_out[:0], "failures": self.failures.loc[datasets.index], "limited_by": []}
        return replace(self, errors=errors, datasets=datasets, **gaps)


class Scores:
    """Rows that `checked` has passed, arranged so that any set of methods is cheap to compare."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.rows = rows
        self._found: dict[tuple[str, ...], Shared] = {}
        by_method, by_dataset = rows.groupby("method"), rows.groupby(DATASET)
        self.methods, self.models = by_method[_ABOUT_METHODS].first(), identities(rows)
        self.scoring_seconds = by_method[["time_train_s", "time_infer_s"]].sum().sum(axis=1).to_dict()
        self.datasets = by_dataset[_ABOUT_DATASETS].first().assign(chance_error=by_dataset["chance_error"].mean())
        self.datasets["test_share"] = (rows["n_test"] / rows["n_rows"]).groupby(by_dataset.ngroup()).mean().to_numpy()

        tasks = pd.factorize(rows["task"])[0]
        by_split = rows[[*SPLIT, "method", "metric_error", *SIZES, *_BESIDE_ERRORS]].set_index([*SPLIT, "method"])
        wide = by_split.assign(task=np.where(tasks < 0, np.nan, tasks), tried=1.0).unstack("method")
        self._errors, self._tried = wide["metric_error"], wide["tried"].notna()
        self._marks = {name: wide[name] for name in ("task", *SIZES)}
        self._beside = {name: wide[name] for name in _BESIDE_ERRORS}

        # A table that does not say what was asked for shows it by the last split that the method reached on any
        # dataset. So a table of split 0 alone joins a full one, while a hole still marks its dataset as unfinished.
        stated = np.fmin(rows["splits_asked"], rows["splits_official"]).where(rows["splits_asked"].notna())
        reached = rows.groupby(["suite", "method"])["fold"].transform("max") + 1
        limits = pd.DataFrame({"stated": stated, "reached": reached}).set_axis(by_split.index)
        asked = limits.groupby(level=[*DATASET, "method"]).max()
        self._stated = asked["stated"].unstack("method")
        self._asked = asked["stated"].fillna(asked["reached"]).unstack("method")

    def shared(self, methods: Iterable[str]) -> Shared:
        """The tables of a report ask for the same few sets many times."""
        if (key := tuple(dict.fromkeys(methods))) not in self._found:
            self._found[key] = self._find_shared(list(key))
        return self._found[key]

    def _find_shared(self, methods: list[str]) -> Shared:
        asked = self._asked[methods].dropna(how="all")
        limit = asked.min(axis=1)
        tried = self._tried[methods]
        tried = tried[tried.any(axis=1)]
        dataset_of_split = tried.index.droplevel("fold")
        wanted = tried.index.get_level_values("fold") < limit.reindex(dataset_of_split).to_numpy()
        errors = self._errors.loc[tried.index[wanted], methods]

        def count(marks: pd.DataFrame | pd.Series) -> pd.DataFrame:
            return marks.groupby(level=DATASET).sum().reindex(limit.index, fill_value=0)

        finished, failed = count(errors.notna()), count(errors.isna() & tried[wanted])
        is_stated = self._stated.loc[limit.index, methods].notna().any(axis=1)
        needed = limit.where(is_stated, count(pd.Series(1, errors.index))).clip(lower=1).astype(int)
        clashes, is_unmarked = self._clashes(errors)
        complete = finished.eq(needed, axis=0).all(axis=1) & ~limit.index.isin(clashes)
        kept, dropped = limit.index[complete], limit.index[~complete]
        is_kept = errors.index.droplevel("fold").isin(kept)

        reasons = [clashes.get(key) or _reason(finished.loc[key], failed.loc[key], needed[key]) for key in dropped]
        trimmed = kept[kept.isin(dataset_of_split[~wanted])]
        at_limit = asked.loc[trimmed].eq(limit[trimmed], axis=0).any()
        return Shared(
            errors=errors[is_kept],
            datasets=self.datasets.loc[kept],
            left_out=pd.Series(reasons, dropped, dtype=object),
            failures=failed,
            limited_by=list(at_limit.index[at_limit]),
            unverified=list(errors.columns[is_unmarked[is_kept].any()]),
            beside=self._beside,
        )

    def _clashes(self, errors: pd.DataFrame) -> tuple[dict[tuple[str, str], str], pd.DataFrame]:
        """The datasets that methods saw different versions of, with who did; and the scores that cannot show it."""
        marks = {name: wide[errors.columns].reindex(errors.index) for name, wide in self._marks.items()}
        is_unmarked = marks["task"].isna() & errors.notna()
        clashes = {}
        for name, mark in marks.items():
            differs = (mark.max(axis=1) > mark.min(axis=1)) & (is_unmarked.any(axis=1) | (name == "task"))
            if not differs.any():
                continue
            for split, row in mark[differs].groupby(level=DATASET).head(1).iterrows():
                first, *others = (listed(group.index) for _, group in row.groupby(row, sort=False))
                clashes[split[:2]] = f"{first} saw other data or splits than {' or '.join(others)}"
        return clashes, is_unmarked


def _reason(finished: pd.Series, failed: pd.Series, needed: int) -> str:
    """Methods that fall short in the same way are named together."""
    culprits: dict[str, list[str]] = {}
    for method in finished.index[finished < needed]:
        if failed[method]:
            fault = f"failed {failed[method]} of {counted(needed, 'split')}"
        else:
            fault = f"finished {finished[method]} of {needed} splits" if finished[method] else "had no result"
        culprits.setdefault(fault, []).append(method)
    return "; ".join(f"{listed(methods)} {fault}" for fault, methods in culprits.items())
