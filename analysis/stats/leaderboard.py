"""The paper's aggregate metrics (D.2): averaged over the splits of a dataset, then equally over datasets."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from analysis.stats.pairing import pools
from analysis.stats.scores import DATASET, Scores, Shared, checked, unnested_tuning
from analysis.wording import listed
from gistbench.tables.results_frame import ERROR_FLOOR

logger = logging.getLogger(__name__)
ANCHORS = ("random-forest", "RF (default)")  # our name for a default random forest, and TabArena's
_BASE_RATING = 1000
_POINTS_PER_LOGIT = 400 / np.log(10)
_RESAMPLES = 200
# Fewer datasets are too few to resample, and seldom bound a rating: see benchmarks/verdicts.py.
FEWEST_FOR_ELO = 10
_FIRM_POINTS = 10
# TabArena's penalty (logistic regression with C = 1e6, in base 10).
_RIDGE = 1e-6 / np.log(10) ** 2


def leaderboard(results: pd.DataFrame) -> pd.DataFrame:
    """Score every method on the datasets that all of them completed.

    Parameters
    ----------
    results : DataFrame
        One row a method and split, with `dataset`, `fold`, `method`, `problem_type` and `metric_error`.
        All its rows form one ranking, so select a suite or a training stage first. Milestones are left out.

    Returns
    -------
    DataFrame
        Indexed by method, best rank first, with `auc` (binary datasets), `log_loss` (multiclass datasets),
        `improvability` (a fraction), `rank`, `elo`, `elo_low`, `elo_high`, `n_datasets` and `n_splits`. Of regression
        datasets, `relative_rmse` and `relative_crps` are geometric means, as shares of the RMSE of predicting the mean,
        and `coverage` is that of 80% intervals.
        The `n_seeds` runs of a variant share a row, and columns such as `rank_sd` give their standard deviation.
        Elo is NaN where the data do not bound it. Whatever was left out is logged as a warning.
    """
    rows, notes = checked(results)
    scores = Scores(rows)
    shared = scores.shared([label for label, model in scores.models.items() if not model["milestone"]] or scores.models)
    shared.require_some()
    if 0 < len(shared.unverified) < len(shared.errors.columns):
        notes.append(f"The scores of {listed(shared.unverified)} do not record their data and splits.")
    for note in [*notes, *unnested_tuning(rows), *shared.omissions()]:
        logger.warning(note)
    return standings(shared, pools(scores.models[label] for label in shared.errors.columns))


def standings(runs: Shared, seeds: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """One row for each of the `pools`, ranked by its mean error over seeds on each split."""
    shared = runs.pooled(seeds)
    board = aggregates(shared)
    spreads = pd.DataFrame(np.nan, board.index, board.columns)
    for name, labels in seeds.items():
        if len(labels) > 1:
            # Each seed in turn stands for its variant, against the same rivals.
            alone = [aggregates(runs.pooled({**seeds, name: [label]})).loc[name] for label in labels]
            spreads.loc[name] = np.std(alone, axis=0, ddof=1)
    board = board.join(elo_ratings(dataset_ranks(shared)))
    board = board.assign(n_datasets=len(shared.datasets), n_splits=len(shared.errors))
    board = board.assign(n_seeds=[len(labels) for labels in seeds.values()]).join(spreads.add_suffix("_sd"))
    return board.sort_values("rank", kind="stable", key=lambda rank: rank.round(9))


def aggregates(shared: Shared) -> pd.DataFrame:
    errors, kinds = shared.errors, shared.datasets["problem_type"]
    is_quantity, chance = kinds == "regression", shared.datasets["chance_error"]

    def relative(means: pd.DataFrame) -> pd.Series:
        shares = means.div(chance, axis=0)[is_quantity & (chance != 0)]
        return np.exp(np.log(shares.clip(lower=ERROR_FLOOR)).mean(skipna=False))

    improvability = (1 - errors.rdiv(errors.min(axis=1), axis=0)).where(errors > 0, 0.0)  # Eq. 38
    return pd.DataFrame(
        {
            "auc": 1 - shared.means[kinds == "binary"].mean(),
            "log_loss": shared.means[kinds == "multiclass"].mean(),
            "relative_rmse": relative(shared.means),
            "relative_crps": relative(shared.means_of("crps")),
            "coverage": shared.means_of("coverage")[is_quantity].mean(skipna=False),
            "improvability": improvability.groupby(level=DATASET).mean().mean(),
            "rank": dataset_ranks(shared).mean(),
        }
    )


def dataset_ranks(shared: Shared) -> pd.DataFrame:
    return shared.errors.rank(axis=1).groupby(level=DATASET).mean()


def elo_ratings(ranks: pd.DataFrame) -> pd.DataFrame:
    """Ratings and 95% intervals from mean ranks, datasets by methods. NaN for those that the data do not bound.

    Where some methods never lose to the rest, be it only in a few resamples, the likelihood has no maximum, and the
    figure is the penalty's. So each must stay put under another penalty.
    """
    n_datasets, n_methods = ranks.shape
    # Every pair meets on every split, so the likelihood needs only each method's wins, which its rank gives.
    wins = n_methods - ranks.to_numpy()
    totals = [wins.sum(axis=0)]
    fits = [_fit(totals[0], n_datasets, np.zeros(n_methods), _RIDGE)]
    if n_datasets >= FEWEST_FOR_ELO and n_methods > 1:
        draws = np.random.default_rng(0).multinomial(n_datasets, np.full(n_datasets, 1 / n_datasets), _RESAMPLES)
        totals += list(draws @ wins)
    # So many wins mean about the same strength in a resample, which leaves Newton's method few steps to take.
    curve = np.sort(totals[0]), np.sort(fits[0])
    fits += [_fit(total, n_datasets, np.interp(total, *curve), _RIDGE) for total in totals[1:]]
    refits = [_fit(total, n_datasets, fit, 10 * _RIDGE) for total, fit in zip(totals, fits, strict=True)]
    ratings, check = (_ratings(ranks.columns, *each) for each in (fits, refits))
    is_firm = np.abs(ratings - check) < _FIRM_POINTS
    is_firm[1:] = is_firm.all(axis=0)
    return pd.DataFrame(np.where(is_firm, ratings, np.nan).T, ranks.columns, ["elo", "elo_low", "elo_high"])


def _ratings(methods: pd.Index, strength: np.ndarray, *resampled: np.ndarray) -> np.ndarray:
    bounds = np.quantile(resampled, [0.025, 0.975], axis=0) if resampled else np.full((2, len(methods)), np.nan)
    # Anchoring after the bootstrap keeps the anchor's own uncertainty out of everybody else's interval.
    anchor = anchor_of(methods)
    origin = strength[methods.get_loc(anchor)] if anchor else 0.0
    return _BASE_RATING + _POINTS_PER_LOGIT * (np.vstack([strength, bounds]) - origin)


def anchor_of(methods: pd.Index) -> str | None:
    return next((name for name in ANCHORS if name in methods), None)


def _fit(wins: np.ndarray, meetings: int, start: np.ndarray, ridge: float) -> np.ndarray:
    """Newton's method on log strengths, centred on zero. A general optimiser is too slow to run 200 times."""
    strength = start - start.mean()
    for _ in range(500):
        # Several times as fast as scipy's expit.
        with np.errstate(over="ignore"):
            beats = 1 / (1 + np.exp(strength - strength[:, None]))
        gradient = wins - meetings * (beats.sum(axis=1) - 0.5) - ridge * strength
        curvature = -meetings * beats * beats.T
        curvature[np.diag_indices(len(wins))] += ridge - curvature.sum(axis=1)
        # The constant term pins the mean, along which the likelihood is flat.
        step = np.linalg.solve(curvature + 1, gradient)
        longest = np.abs(step).max()
        # A full step overshoots where one method nearly always wins.
        strength += step / max(1.0, longest)
        if longest < 1e-6:
            break
    return strength
