"""Write the measured tables of the manual again, from the scores in docs/results and in the package.

    python benchmarks/tables.py [--check]

A table stands between `<!-- table: NAME -->` and `<!-- end -->`, and NAME is a function here. Nothing is trained.
"""

import argparse
import re
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from designs import STUDIES
from scipy.stats import spearmanr

from analysis.report.study import Study
from analysis.stats.effect import as_change, log_errors
from analysis.stats.inference import estimate_mean
from analysis.variance.findings import WHOLE, findings
from analysis.variance.measurement import read_measurement
from gistbench import leaderboard, load_results, paired_comparison
from gistbench.cli.report import BUNDLED

DOCS = Path(__file__).parents[1] / "docs"
STORED = DOCS / "results"
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
ARMS = {"Swiftlet": "arms-swiftlet", "TabSwift": "arms-tabswift", "TabICL": "arms-tabicl", "TabPFN": "arms-tabpfn"}
NETWORKS = {"tabicl": "TabICL", "tabswift": "TabSwift", "tabpfn": "TabPFN"}


@cache
def stored(study):
    results = pd.read_parquet(STORED / f"{study}.parquet")
    return pd.concat([results, stored("arms-tabswift")], ignore_index=True) if study == "priors-tabswift" else results


@cache
def errors(study, by_log_loss=False):
    """By variant, the logs of its errors: seeds by datasets. Milestones go by `VARIANT-stepS`."""
    results = stored(study)
    labels, whole = sorted(results["method"].unique()), Study(results)
    (suite,) = whole.suites
    scores = whole.in_log_loss(suite, labels) if by_log_loss else whole.suites[suite]
    runs = pd.Series(labels).groupby([re.sub(r"-seed\d+", "", label) for label in labels])
    return {variant: log_errors(scores.shared(list(own)), list(own)) for variant, own in runs}


def effect(study, variant, control="hard", by_log_loss=False):
    found = errors(study, by_log_loss)
    return estimate_mean(found[variant] - found[control])


def percent(value, low, high, spec="+.1f"):
    return f"{100 * value:{spec}} [{100 * low:{spec}}, {100 * high:{spec}}]".replace("-", "\N{MINUS SIGN}")


def change(*args, **options):
    return percent(*as_change(effect(*args, **options)))


def size(study):
    results = stored(study).query("method.str.contains('-seed')")
    return f"{results['train_seed'].nunique()} of {results['tables_seen'].max():,.0f}"


def petrel():
    yield "Scored on", "Seeds, of tables", "GIST against Hard", "The prior's part", "The targets' part"
    parts = ("gist", "hard"), ("channel", "hard"), ("gist", "channel")
    found, ninth = errors("arms-petrel", True), f"-step{STUDIES['arms-petrel'].steps // 9}"
    late, early = ([found[arm + step] - found[control + step] for arm, control in parts] for step in ("", ninth))
    for name, length, ratios in (
        ("`screen`", size("arms-petrel"), late),
        ("Its growth", "since a ninth", np.subtract(late, early)),
    ):
        yield name, length, *(percent(*as_change(estimate_mean(each))) for each in ratios)
    others = {"`screen`, again in float32": "pair", "12 long tables": "long", "`screen`, regression": "regression"}
    for name, study in others.items():
        yield name, size(f"{study}-petrel"), change(f"{study}-petrel", "gist", by_log_loss=True), "", ""


def arms():
    yield "Network", "Seeds, of tables", "GIST against Hard", "In log loss", "The prior's part", "The targets' part"
    for name, study in {**ARMS, "TabPFN, more seeds": "pair-tabpfn"}.items():
        has_channel = "channel" in errors(study)
        parts = (change(study, "channel"), change(study, "gist", "channel")) if has_channel else ("", "")
        yield name, size(study), change(study, "gist"), change(study, "gist", by_log_loss=True), *parts
    for beta in (0.05, 0.3):
        changes = (change("betas", f"gist-beta-{beta}", by_log_loss=each) for each in (False, True))
        yield f"Swiftlet, beta {beta}", size("betas"), *changes, "", ""


def priors():
    short, long = "priors-petrel", "priors-tabswift"
    yield "Change to the prior", f"Petrel, {size(short)}: log loss", f"TabSwift, {size(long)}: error", "Its log loss"
    variants = sorted(errors(short).keys() - {"hard"}, key=lambda name: effect(long, name).mean)
    views = (short, True), (long, False), (long, True)
    for variant in variants:
        yield f"`{variant}`", *(change(study, variant, by_log_loss=by) for study, by in views)
    ours, *theirs = ([effect(study, each, by_log_loss=by).mean for each in variants] for study, by in views)
    yield "Rank correlation with petrel", "", *(f"{spearmanr(ours, each).statistic:.2f}" for each in theirs)


def pairs():
    yield "Network", "GIST wins %", "In the paper", "Change in error"
    results, published = load_results(BUNDLED), {"tabicl": "55.3", "tabswift": "65.8", "tabpfn": "71.1"}
    results = results[results["problem_type"] != "regression"]
    for arch in sorted(results.dropna(subset="arm")["arch"].unique()):
        found = paired_comparison(results, f"hard-{arch}", f"gist-{arch}")
        yield (
            NETWORKS.get(arch, arch.capitalize()),
            percent(found.win_rate, *found.win_rate_interval, ".0f"),
            published.get(arch, ""),
            percent(found.change, *found.change_interval),
        )


def ranking():
    yield "Method", "Mean rank"
    results = load_results([BUNDLED, STORED / "baselines.parquet", STORED / "slow-baselines.parquet"])
    results = results[(results["arm"] != "hard") & (results["problem_type"] != "regression")]
    n_splits = results["method"].value_counts()
    whole = n_splits.index[n_splits == n_splits.max()]
    # A mean of ranks can be an exact tie, such as 8.125, which the order of summation would tip either way.
    ranks = leaderboard(results[results["method"].isin(whole)])["rank"].round(9)
    for method, rank in ranks.sort_index().sort_values(kind="stable").items():
        yield f"`{method}`", f"{rank:.2f}"


@cache
def variances(weights):
    """What one folder of variance.zip holds."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.unpack_archive(STORED / "variance.zip", folder)
        found = findings([*map(read_measurement, Path(folder, weights).glob("*.json"))], raw=False)
    return found[found["every_query"]]


def fall(row):
    return percent(*row[["reduction", "reduction_low", "reduction_high"]], ".1f")


def petrel_variance():
    yield "Component", "Classes: share", "Fall", "Quantities: share", "Fall"
    found = variances("petrel").query("pool == 'tractable'").sort_values("task", kind="stable")
    for component, rows in found.groupby("component", sort=False):
        yield component, *(cell for _, row in rows.iterrows() for cell in (f"{100 * row['share']:.0f}", fall(row)))


def variance():
    yield "Weights, pool, rows", *NETWORKS.values(), "The paper's"
    for name, weights, pool, n_rows, part, published in (
        ("Shipped, tractable, 256", "shipped", "tractable", 256, WHOLE, ""),
        ("Earlier, tractable, 1,024", "final", "tractable", 1024, WHOLE, "11.5, 20.9, 26.0"),
        ("The same, head alone", "final", "tractable", 1024, "Prediction head", "39.9, 37.7, 40.3"),
        ("Earlier, full, 1,024", "final", "full", 1024, WHOLE, "1.4, 3.4, 7.3"),
        ("Earlier, tractable, 8,192", "final", "tractable", 8192, WHOLE, "6.8, 10.2, 19.3"),
    ):
        found = variances(weights).set_index(["n_rows", "pool", "arch", "component"])
        yield name, *(fall(found.loc[n_rows, pool, arch, part]) for arch in NETWORKS), published


TABLES = {table.__name__: table for table in (petrel, arms, priors, pairs, ranking, petrel_variance, variance)}


def markdown(marked):
    header, *rows = TABLES[marked[2]]()
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return marked[1] + lines[0] + "|---|" + "--:|" * (len(header) - 1) + "\n" + "".join(lines[1:]) + "\n" + marked[3]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is out of date")
    is_check = parser.parse_args().check
    for page in sorted(DOCS.glob("*.md")):
        text = page.read_text(encoding="utf-8")
        if (fresh := MARKED.sub(markdown, text)) != text:
            if is_check:
                sys.exit(f"{page.name} differs from the stored measurements. Run `make tables`.")
            page.write_text(fresh, encoding="utf-8")
