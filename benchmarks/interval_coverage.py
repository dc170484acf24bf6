"""False alarms and power of the verdict's interval, beside tighter rules, by simulation.

A table of seeds by datasets has a seed effect, a dataset effect and their interaction, all normal. For each rule this
prints the highest rate of false alarms over a grid of their sizes, and the change that it finds four times in five, in
standard errors, where the three weigh the same. Run: python benchmarks/interval_coverage.py
"""

from itertools import product

import numpy as np
from scipy.special import stdtrit
from tabulate import tabulate

from analysis.stats.inference import ALPHA, Estimate, estimate_mean

TRIALS = 10_000
DESIGNS = [(2, 60), (3, 60), (4, 60), (6, 60), (10, 60), (10, 8)]  # seeds, datasets
# The variances of the mean that seeds and datasets add, as multiples of the interaction's.
SIZES = list(product([0, 1, 10, 100], [0, 1, 10]))


def margins(estimates: list[Estimate]) -> dict[str, np.ndarray]:
    variances, freedoms = np.array([estimate.parts for estimate in estimates]).transpose(2, 0, 1)
    total = variances.sum(axis=1)
    pooled = total**2 / (variances**2 / freedoms).sum(axis=1)
    quantile = 1 - ALPHA / 2
    return {
        "Ours": np.array([estimate.margin() for estimate in estimates]),
        "Cochran-Cox": (variances * stdtrit(freedoms, quantile)).sum(axis=1) / np.sqrt(total),
        "Satterthwaite": stdtrit(pooled, quantile) * np.sqrt(total),
    }


def main() -> None:
    rng, rows = np.random.default_rng(0), []
    for n_seeds, n_datasets in DESIGNS:
        alarms, found = {}, {}
        for seeds, datasets in SIZES:
            tables = rng.normal(0, np.sqrt(n_seeds * n_datasets), (TRIALS, n_seeds, n_datasets))
            tables += rng.normal(0, np.sqrt(seeds * n_seeds), (TRIALS, n_seeds, 1))
            tables += rng.normal(0, np.sqrt(datasets * n_datasets), (TRIALS, 1, n_datasets))
            means = tables.mean(axis=(1, 2))
            for rule, margin in margins(list(map(estimate_mean, tables))).items():
                alarms[rule] = max(alarms.get(rule, 0), np.mean(np.abs(means) > margin))
                if seeds == datasets == 1:
                    found[rule] = np.quantile(margin - means, 0.8) / np.sqrt(3)
        rows.append([n_seeds, n_datasets, *(f"{alarms[rule]:.1%}, {found[rule]:.1f}" for rule in alarms)])
    print(tabulate(rows, ["Seeds", "Datasets", *alarms], "pipe"))


if __name__ == "__main__":
    main()
