"""`load_predictions`: what each method said of each test row, beside the truth."""

import logging
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench.harness.data.dataset import Dataset
from gistbench.harness.data.records import DamagedFileError
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suite import LEVELS
from gistbench.harness.data.suites.catalogue import SUITES
from gistbench.harness.results.loading import KEY, load_results
from gistbench.harness.results.store import ResultStore

logger = logging.getLogger(__name__)


def load_predictions(
    results: pd.DataFrame | str | os.PathLike | Iterable[str | os.PathLike] = "results",
) -> pd.DataFrame:
    """Read stored predictions into a tidy frame with one row for each method, split and test row.

    Parameters
    ----------
    results : DataFrame, path or list of paths
        Folders of `gistbench run`; or any rows of what `load_results` made of them, which saves reading the rest.

    Returns
    -------
    DataFrame
        `suite`, `dataset`, `fold`, `method`, `problem_type`, and `row`, the position in the dataset. For a quantity
        `true` and `prediction`, the mean, are in its units, and `quantile_LEVEL` follow if the method has any. For
        classes they are the position K of a class, as in `probability_K`, and `true_label` and `predicted_label` name
        it. Where the truth was not stored and the dataset is not at hand, it is empty, and so is `row`.
    """
    frame = results if isinstance(results, pd.DataFrame) else load_results(results)
    if not (splits := list(split_predictions(frame))):
        raise UserError(
            "These results have no stored predictions. Give the folder of a `gistbench run` without "
            "--no-probabilities: experiments and exported files keep only scores."
        )
    if (n_scored := (frame["status"] == "ok").sum()) > len(splits):
        logger.warning("Left out %d of %d results, which have no stored predictions.", n_scored - len(splits), n_scored)
    if n_unknown := sum(split["true"].isna().all() for split in splits):
        logger.warning(
            "The true values of %d results were not stored. Repeating their run adds them, and fits nothing again.",
            n_unknown,
        )
    return pd.concat(splits, ignore_index=True)


def split_predictions(results: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The rows of `load_predictions`, one result at a time, of those results that have any."""
    stores = [ResultStore(Path(folder)) for folder in results.attrs.get("folders", [])]
    if not stores:
        return
    at_hand = lru_cache(maxsize=1)(_dataset_at_hand)
    # Rows from a file of scores may have neither key.
    for result in results[results["status"] == "ok"].dropna(subset=["digest", "task"]).to_dict("records"):
        outputs = _read(store.predictions_file(result["digest"], result["task"]) for store in stores)
        if outputs is not None:
            targets = _read(store.targets_file(result["task"]) for store in stores) or _rebuilt(result, at_hand)
            yield _tidy(result, outputs, targets)


def _read(copies: Iterable[Path]) -> Any:
    for path in filter(Path.is_file, copies):
        try:
            with path.open("rb") as file:
                content = np.load(file, allow_pickle=False)
                return content if isinstance(content, np.ndarray) else dict(content)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise DamagedFileError(f"{path} is damaged. Delete it; the scores do not need it.") from error
    return None


def _dataset_at_hand(suite: str, name: str) -> Dataset | None:
    """Nothing is downloaded for it."""
    if suite not in SUITES:
        return None
    source = Source(SUITES[suite])
    return source.load(name) if name in source.names and source.has(name) else None


def _rebuilt(result: Mapping[Any, Any], at_hand: Callable[[str, str], Dataset | None]) -> dict[str, np.ndarray] | None:
    """Earlier releases stored no true values. A dataset supplies them if its digest shows it to be the one scored."""
    suite, fold = result["suite"], result["fold"]
    # Synthetic tasks would have to be drawn again, which takes minutes.
    dataset = None if pd.notna(result["generator"]) else at_hand(suite, result["dataset"])
    if dataset is None or fold >= len(dataset.splits):
        return None
    return dataset.test_targets(fold) if SUITES[suite].scoring.task_digest(dataset, fold) == result["task"] else None


def _tidy(result: Mapping[Any, Any], outputs: np.ndarray, targets: Mapping[str, np.ndarray] | None) -> pd.DataFrame:
    columns = {name: result[name] for name in (*KEY, "problem_type")}
    columns |= {name: targets[name] if targets else np.nan for name in ("row", "true")}
    if result["problem_type"] == "regression":
        names = ["prediction", *(f"quantile_{level:g}" for level in LEVELS)]
        return pd.DataFrame(columns | dict(zip(names, outputs.T, strict=False)))
    columns["prediction"] = outputs.argmax(axis=1)
    for label, position in (("true_label", "true"), ("predicted_label", "prediction")):
        columns[label] = targets["classes"][columns[position]] if targets else None
    return pd.DataFrame(columns | {f"probability_{k}": column for k, column in enumerate(outputs.T)})
