"""Whether stated probabilities and quantiles come true, from the predictions that the results have stored."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pandas as pd

from analysis.report.document import Table, keyed, numbers, text
from analysis.report.study import Ranking, Study, titled
from analysis.stats.scores import tasks_of
from analysis.wording import counted

_BINS = 10
# About so many splits of each method are read: a whole benchmark's predictions would take minutes.
_SPLITS_READ = 100
# A bin with fewer test rows would show only its noise.
_FEWEST_ROWS = 30
# By task: what is stated, and what is then observed.
_AXES = {
    "classification": ("Probability of the likeliest class", "Share that is right"),
    "regression": ("Level of the quantile", "Share of targets below it"),
}


@lru_cache(maxsize=1)
def _every_table(study: Study) -> list[Table]:
    """Both the table and its diagram need them."""
    return [table for ranking in study.rankings for table in _tables(study, ranking)]


def reliability(study: Study) -> Iterator[Table]:
    return iter(_every_table(study) if study.predictions else [])


def _tables(study: Study, ranking: Ranking) -> Iterator[Table]:
    for task, datasets in ranking.shared.datasets.groupby(tasks_of(ranking.shared.datasets)):
        splits = ranking.shared.errors.index.to_frame(index=False)
        splits = splits[splits["dataset"].isin(datasets.index.get_level_values("dataset"))]
        splits = splits[splits["fold"] < math.ceil(_SPLITS_READ / len(datasets))]
        rows = study.results[
            pd.MultiIndex.from_frame(study.results[list(splits)]).isin(pd.MultiIndex.from_frame(splits))
        ]
        curves = {}
        for name in ranking.board.index:
            found = study.predictions(rows[rows["method"].isin(ranking.pools[name])]) if study.predictions else ()
            tallies = [tally for split in found if (tally := _tally(split)) is not None]
            # A curve of some splits only would not compare with the others.
            if len(tallies) == len(splits) * len(ranking.pools[name]):
                curves[name] = _curve(pd.concat(tallies))
        if curves:
            data = pd.concat(curves, names=["method"]).reset_index(level="method").reset_index(drop=True)
            stated, observed = _AXES[str(task)]
            columns = [text("Method", data["method"]), numbers(stated, data["stated"], ".3f")]
            columns.append(numbers(observed, data["observed"], ".3f"))
            caption = (
                f"On {counted(len(splits), 'split')} of {counted(len(datasets), 'dataset')}, each of equal weight."
            )
            title = titled(f"Reliability in {task}", ranking.scope)
            yield Table(title, keyed(ranking.keys | {"task": task}, data), columns, caption)


def _tally(split: pd.DataFrame) -> pd.DataFrame | None:
    """By bin or level: the rows, their share of the split, and the sums that give its means when weighted so."""
    true, quantiles = split["true"].to_numpy(float), split.filter(like="quantile_")
    probabilities = split.filter(like="probability_").to_numpy()
    if np.isnan(true).any() or not (quantiles.size or probabilities.size):
        return None
    if quantiles.size:
        levels = [float(name.removeprefix("quantile_")) for name in quantiles]
        # A target that ties with its quantile is half below it.
        below = (1 + np.sign(quantiles.to_numpy() - true[:, None])).mean(axis=0) / 2
        tally = pd.DataFrame({"n_rows": len(true), "weight": 1.0, "stated": levels, "observed": below})
    else:
        confidence, is_right = probabilities.max(axis=1), probabilities.argmax(axis=1) == true
        bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
        sums = {"weight": None, "stated": confidence, "observed": is_right}
        tally = pd.DataFrame({name: np.bincount(bins, each, _BINS) / len(true) for name, each in sums.items()})
        tally["n_rows"] = np.bincount(bins, minlength=_BINS)
    return tally.assign(dataset=split["dataset"].iloc[0])


def _curve(tallies: pd.DataFrame) -> pd.DataFrame:
    sums = tallies.groupby([tallies.index, "dataset"]).mean().groupby(level=0).sum()
    sums = sums[tallies["n_rows"].groupby(level=0).sum() >= _FEWEST_ROWS]
    return sums[["stated", "observed"]].div(sums["weight"], axis=0)
