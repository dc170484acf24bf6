"""Whether a report's claims hold, by seeded simulation and on stored runs. Run: python benchmarks/verdicts.py"""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

from analysis.report.study import Study
from analysis.stats import leaderboard
from analysis.stats.inference import Spread
from gistbench import load_results

TRIALS = 2000
N_DATASETS = 60


def draw(rng: np.random.Generator, n_seeds: int, seeds: float = 1, datasets: float = 1) -> np.ndarray:
    """Trials of log ratios. Seeds and datasets add so many times the interaction's variance to their mean."""
    tables = rng.normal(size=(TRIALS, n_seeds, N_DATASETS))
    tables += rng.normal(0, np.sqrt(seeds / N_DATASETS), (TRIALS, n_seeds, 1))
    return tables + rng.normal(0, np.sqrt(datasets / n_seeds), (TRIALS, 1, N_DATASETS))


def twins() -> None:
    results = load_results(Path(__file__).parents[1] / "docs/results/pair-tabpfn.parquet")
    results = results[(results["arm"] == "hard") & (results["milestone"] != 1)]
    pairs = combinations(results["method"].unique(), 2)
    found = [Study(results[results["method"].isin(pair)], pair).contests[0].result for pair in pairs]
    n_apart = sum(each.p_value < 0.05 for each in found)
    n_called = sum(each.outcome in ("better", "worse") for each in found)
    print(
        f"Of {len(found)} pairs of seeds of one recipe, {n_apart} have p < 0.05; {n_called} are called better or worse."
    )


def power(rng: np.random.Generator) -> None:
    """Each printed figure is planted in new experiments of the same design."""
    rows = []
    for n_seeds in (2, 3, 4, 6, 10):
        cells = []
        for sizes in ((0, 0), (1, 1), (100, 0), (0, 10)):
            printed = [Spread.of(table).detectable() for table in draw(rng, n_seeds, *sizes)]
            lows = np.sort([-Spread.of(table).estimate().interval[0] for table in draw(rng, n_seeds, *sizes)])
            powers = np.searchsorted(lows, printed) / TRIALS
            cells.append(f"{powers.mean():.0%}, {np.median(powers):.0%}")
        rows.append([n_seeds, *cells])
    print("\nHow often the detectable change is found: on average, and for the median printed figure, by main noise.")
    print(tabulate(rows, ["Seeds", "Interaction", "All alike", "Seeds", "Datasets"], "pipe"))


def joint_coverage(rng: np.random.Generator) -> None:
    print("\nHow often all intervals of a family cover, with one control and only the datasets' noise:")
    for n_pairs in (3, 5):
        control, held = draw(rng, 1, 0), np.ones(TRIALS, bool)
        for _ in range(n_pairs):
            estimates = [Spread.of(table).estimate(correction=n_pairs) for table in draw(rng, 1, 0) - control]
            held &= [abs(each.mean) <= each.margin() for each in estimates]
        print(f"{n_pairs} pairs: {held.mean():.1%}")


def elo_coverage(rng: np.random.Generator, n_trials: int = 100) -> None:
    """Gumbel errors follow Elo's own model."""
    print("\nOf Elo's intervals for four methods, were they given on any number of datasets:")
    leaderboard.FEWEST_FOR_ELO = 2
    strengths = np.array([-0.6, -0.2, 0.2, 0.6])
    truth = 1000 + 400 / np.log(10) * strengths
    for n_datasets in (5, 10, 20):
        ranks = (pd.DataFrame(-strengths - rng.gumbel(size=(n_datasets, 4))).rank(axis=1) for _ in range(n_trials))
        boards = pd.concat(leaderboard.elo_ratings(each).assign(truth=truth) for each in ranks).dropna()
        covered = boards["truth"].between(boards["elo_low"], boards["elo_high"]).mean()
        print(f"{n_datasets} datasets: {len(boards) / 4 / n_trials:.0%} are bounded, and {covered:.0%} of those cover")


if __name__ == "__main__":
    twins()
    for check in (power, joint_coverage, elo_coverage):
        check(np.random.default_rng(0))
