"""The paper's aggregate metrics (D.2): averaged over the splits of a dataset, then equally over datasets."""

import logging

import pandas as pd

from analysis.elo import elo_ratings
from analysis.scores import Scores, Shared
from analysis.tidy import DATASET, checked

logger = logging.getLogger(__name__)


def leaderboard(results: pd.DataFrame) -> pd.DataFrame:
    """Score every method on the datasets that all of them completed.

    Parameters
    ----------
    results : DataFrame
        One row a method and split, with `dataset`, `fold`, `method`, `problem_type` and `metric_error`.
        All its rows form one ranking, so select a suite or a training stage first.

    Returns
    -------
    DataFrame
        Indexed by method, best rank first, with `auc` (binary datasets), `log_loss` (multiclass datasets),
        `improvability` (a fraction), `rank`, `elo`, `elo_low`, `elo_high`, `n_datasets` and `n_splits`.
        Whatever was left out is logged as a warning.
    """
    rows, notes = checked(results)
    scores = Scores(rows)
    shared = scores.shared(list(scores.methods.index))
    shared.require_some()
    for note in [*notes, *shared.omissions()]:
        logger.warning(note)
    return standings(shared)


def standings(shared: Shared) -> pd.DataFrame:
    board = aggregates(shared).join(elo_ratings(dataset_ranks(shared)))
    board = board.assign(n_datasets=len(shared.datasets), n_splits=len(shared.errors))
    return board.sort_values("rank", kind="stable")


def aggregates(shared: Shared) -> pd.DataFrame:
    errors, binary = shared.errors, shared.datasets["problem_type"] == "binary"
    improvability = (1 - errors.rdiv(errors.min(axis=1), axis=0)).where(errors > 0, 0.0)  # Eq. 38
    return pd.DataFrame(
        {
            "auc": 1 - shared.means[binary].mean(),
            "log_loss": shared.means[~binary].mean(),
            "improvability": improvability.groupby(level=DATASET).mean().mean(),
            "rank": dataset_ranks(shared).mean(),
        }
    )


def dataset_ranks(shared: Shared) -> pd.DataFrame:
    return shared.errors.rank(axis=1).groupby(level=DATASET).mean()
