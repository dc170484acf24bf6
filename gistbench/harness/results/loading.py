"""`load_results`: folders and files in, one tidy frame out."""

import contextlib
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench._lists import MOST_DATASETS, listed
from gistbench.harness.data.records import DamagedFileError
from gistbench.harness.results.experiments import PLAN_FILE, Experiment
from gistbench.harness.results.files import read_result_file
from gistbench.harness.results.folders import read_folders
from gistbench.tables.results_frame import COLUMNS, SIZES, task_digests

logger = logging.getLogger(__name__)

KEY = ["suite", "dataset", "fold", "method"]
# When a label was last asked for under a digest.
ASKED = "_asked"
# The position of the file or of the folders that a row came from.
ORIGIN = "_origin"


def load_results(
    paths: str | os.PathLike | Iterable[str | os.PathLike] = "results",
    *,
    models: Sequence[str] | None = None,
    suite: str | None = None,
) -> pd.DataFrame:
    """Read results into a tidy frame with one row for each method and split.

    Parameters
    ----------
    paths : path or list of paths
        Folders of `gistbench run` or `experiment`, and CSV or Parquet files with at least the columns `dataset`,
        `fold`, `method`, `problem_type` and `metric_error`.
    models : list of str, optional
        The labels to keep. Where one label has several digests the newest is used, with a notice. `label@digest`,
        with the digest or its first characters, picks another, and is then the method's name in the frame.
    suite : str, optional
        Keep this suite alone. A label's newest digest is then the newest that ran on it.

    Returns
    -------
    DataFrame
        `metric_error` is 1 - AUC for binary problems, log loss for multiclass ones and RMSE for regression, and NaN
        where `status` is "failed".
        `docs/formats.md` lists all columns. A file's other columns follow them.
    """
    sources = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not sources:
        raise UserError("Give at least one folder or file of results.")
    sources = [each for path in sources for each in _results_in(path)]
    for path in sources:
        _require_results(path)
    frames = [read_result_file(path) for path in sources if not path.is_dir()]
    frames = [frame.assign(**{ASKED: frame.get("created")}) for frame in frames]
    if folders := [path for path in sources if path.is_dir()]:
        frames.append(_with_variants(read_folders(folders), folders).rename(columns={"asked": ASKED}))
    if all(frame.empty for frame in frames):
        raise UserError(f"{sources[0]} holds no finished split yet. Let `gistbench run` finish some.")
    frames = [_with_all_columns(frame).assign(**{ORIGIN: n}) for n, frame in enumerate(frames) if not frame.empty]
    results = pd.concat(frames, ignore_index=True)
    if suite is not None:
        results = _of_suite(results, suite)
    results = _choose_methods(results, [models] if isinstance(models, str) else models)
    if len(folders) < len(sources):
        results = _without_repeats(_on_the_newest_data(results))
    results = results.drop(columns=[ASKED, ORIGIN]).sort_values(KEY, ignore_index=True)
    # For `load_predictions`. Unlike a column, this stays out of what a report exports.
    results.attrs["folders"] = [str(folder.resolve()) for folder in folders]
    return results


def holds_scores(path: Path) -> bool:
    """Whether there is anything to load, be it readable or not."""
    return path.is_file() or any(any(folder.glob("scores/*/*")) for folder in _results_in(path))


def _with_variants(results: pd.DataFrame, folders: Sequence[Path]) -> pd.DataFrame:
    names: dict[str, str] = {}
    for folder in folders:
        # The scores are whole without the plan, and a plan.json beside `results` may be the user's own.
        with contextlib.suppress(DamagedFileError):
            names |= experiment.variant_of if (experiment := Experiment.at(folder)) else {}
    return results if results.empty else results.assign(variant=results["method"].map(names))


def _results_in(path: Path) -> list[Path]:
    """An experiment's folder stands for its own results, and for any that `run` has put beside them."""
    if not ((path / PLAN_FILE).is_file() and (path / "results/scores").is_dir()):
        return [path]
    return [folder for folder in (path / "results", path) if (folder / "scores").is_dir()]


def _require_results(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(f"There are no results at {path}. Make some with `gistbench run`, or give their path.")
    if path.is_dir() and not any((path / part).is_dir() for part in ("runs", "scores")):
        raise UserError(
            f"{path} holds no results. Give a folder of `gistbench run` or `experiment`, or a CSV or Parquet file."
        )


def _with_all_columns(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.reindex(columns=[*COLUMNS, *(name for name in frame if name not in COLUMNS)])
    for name, kind in COLUMNS.items():
        if kind is str:
            frame[name] = frame[name].astype(object).where(frame[name].notna(), float("nan"))
        else:
            frame[name] = frame[name].astype("int64" if name == "fold" else "Int64" if kind is int else "float64")
    frame[ASKED] = frame[ASKED].astype(object).where(frame[ASKED].notna(), "")
    return frame


def _of_suite(results: pd.DataFrame, suite: str) -> pd.DataFrame:
    if not (chosen := results["suite"] == suite).any():
        known = ", ".join(sorted(results["suite"].dropna().unique())) or "no names of suites"
        raise UserError(f"The results have no suite {suite!r}. They have: {known}.")
    return results[chosen]


def _choose_methods(results: pd.DataFrame, models: Sequence[str] | None) -> pd.DataFrame:
    """One digest for each name, since scores of different models must never be averaged together."""
    # By label and digest, the newest first: the positions of the rows.
    versions: dict[str, dict[str, np.ndarray]] = {}
    groups = results.groupby([results["method"], results["digest"].where(results["digest"].notna(), "")]).indices
    asked = results[ASKED].to_numpy()
    for (label, digest), rows in sorted(groups.items(), key=lambda group: asked[group[1]].max(), reverse=True):
        versions.setdefault(label, {})[digest] = rows
    chosen = {}
    for name in dict.fromkeys(models or sorted(versions)):
        label, _, prefix = (name, "", "") if name in versions else name.rpartition("@")
        if label not in versions:
            raise UserError(f"No results are labelled {name!r}. There are: {', '.join(sorted(versions))}.")
        digests = list(versions[label])
        if label != name:
            digests = [digest for digest in digests if digest.startswith(prefix)]
            if len(digests) != 1:
                choices = ", ".join(f"{label}@{digest}" for digest in versions[label])
                raise UserError(f"{name!r} does not pick one version of {label}. Choose from: {choices}.")
        elif len(digests) > 1:
            newest, *older = (f"{label}@{digest[:8]}" if digest else "one with no digest" for digest in digests)
            logger.warning(
                "%s has %d versions. Using the newest, %s, and not %s.", label, len(digests), newest, ", ".join(older)
            )
            kept, *others = (set(results["suite"].iloc[rows].dropna()) for rows in versions[label].values())
            for lost in sorted(set().union(*others) - kept):
                logger.warning("That leaves %s out of %s. To see it there, give --suite %s.", label, lost, lost)
        chosen[name] = versions[label][digests[0]]
    names = pd.Series([name for name, rows in chosen.items() for _ in rows], dtype=object)
    return results.take(np.concatenate(list(chosen.values()))).reset_index(drop=True).assign(method=names)


def _on_the_newest_data(results: pd.DataFrame) -> pd.DataFrame:
    """A dataset's name may have stood for other rows or splits when a file was exported."""
    results = results.sort_values(ASKED, kind="stable", ignore_index=True)
    # Another program's table may mean something else by these names.
    marks = results[SIZES].astype(object).where(results["digest"].notna(), axis=0)
    marks["task"] = task_digests(results["task"])
    split = [results[name] for name in ("suite", "dataset", "fold")]
    newest = marks.groupby(split).transform("last")
    differs = (marks.astype(str).ne(newest.astype(str)) & marks.notna()).any(axis=1)
    if not differs.any():
        return results
    contested = differs.groupby(split).transform("any")
    from_old_run = differs.groupby([results[name] for name in (ORIGIN, "suite", "dataset", "method")]).transform("any")
    # The other splits of an old run go too, though no newer run has reached them.
    outdated = differs | (from_old_run & ~contested)
    lost, left = set(results["method"][outdated]), set(results["method"][~outdated])
    logger.warning(
        "Runs saw different data or splits for %s. Only results on the newest are used, which leaves out %s. "
        "Run those again to compare them.",
        listed(map(repr, sorted(set(results["dataset"][outdated]))), MOST_DATASETS),
        " and ".join(f"{'some' if method in left else 'all'} of {method}" for method in sorted(lost)),
    )
    return results[~outdated]


def _without_repeats(results: pd.DataFrame) -> pd.DataFrame:
    """Sources may overlap, as a folder does with its own export, but they may not disagree."""
    if not results.duplicated(KEY).any():
        return results
    scores = results[results["status"] == "ok"].drop_duplicates([*KEY, "metric_error"])
    if (clash := scores.duplicated(KEY)).any():
        row = scores[clash].iloc[0]
        raise UserError(
            f"{row['method']} has two different errors on split {row['fold']} of {row['dataset']}. "
            "Remove one, or give the two methods different names."
        )
    return results.sort_values(["status", "task"], na_position="first", kind="stable").drop_duplicates(KEY, keep="last")
