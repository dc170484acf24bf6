"""Prove `gistbench experiment` on real training runs: what it can find, and how often it cries wolf.

    python benchmarks/instrument.py detectable harms placebo priors [--minutes 5|30] [--jobs N] [--out DIR]

Steps and seeds are fixed to what the budget buys on 2 quiet cores, so a busy machine gives the same figures, later.
The proofs share their models, and a command that was stopped goes on from where it was.
"""

import argparse
import math
import sys
from collections import deque
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from analysis.report.contents import build_report
from analysis.report.formats import to_text
from analysis.report.study import Study
from analysis.stats.effect import log_errors
from analysis.stats.inference import Spread
from gistbench import load_results
from gistbench.experiment.crews import LocalCrew, as_finished
from gistbench.experiment.jobs import ModelJob
from gistbench.experiment.plan import RESULTS, Coverage
from gistbench.experiment.variants import Question, find_contenders, selectors
from gistbench.harness.data.suites.screen import SCREEN


class Design(NamedTuple):
    arch: str
    steps: int
    seeds: int
    splits: int


DESIGNS = {5: Design("swiftlet", 500, 4, 1), 30: Design("swiftlet", 2000, 6, 5)}
LONG = Design("tabswift", 12_000, 4, 5)

# By name: an arm, and its settings.
HARD, GIST = {"hard": ("hard", {})}, {"gist": ("gist", {})}
FLIPPED = f"flipped={Path(__file__).with_name('instrument_arms.py')}:flipped"
HARMS = {f"flipped-{share}": (FLIPPED, {"arm.share": share}) for share in (0.1, 0.2, 0.4)}
PRIORS = GIST | {
    "flipped-0.2": HARMS["flipped-0.2"],
    "mlp-only": ("hard", {"prior.generators": {"mlp": 1}}),
    "trees-only": ("hard", {"prior.generators": {"tree": 1}}),
    "all-generators": ("hard", {"prior.generators": {"graph": 1, "mlp": 1, "tree": 1}}),
    "no-gaps": ("hard", {"gap_share": 0}),
}
POOL, N_PLACEBOS = 12, 5000


def contenders_of(variants, design):
    def alone(arm, settings):
        # An experiment takes two arms, of which only the first is wanted here.
        question = Question([arm, "channel"], settings={"arch": design.arch, "steps": design.steps, **settings})
        return find_contenders(question)[0]

    return [replace(alone(*variant), name=name) for name, variant in variants.items()]


def scored(contenders, design, args):
    """The results of these variants' models, which are first trained and scored if need be."""
    folder = args.out / f"{design.arch}-{design.steps}"
    coverage = {SCREEN.name: Coverage(len(SCREEN.official_splits), design.splits)}
    jobs = [ModelJob(each, seed, coverage) for seed in range(design.seeds) for each in contenders]
    with closing(LocalCrew(folder, args.jobs, args.device)) as crew:
        for job, future in as_finished(deque(job for job in jobs if not job.is_done(folder)), crew, math.inf):
            future.result()
            job.publish(folder)
            print(f"Finished {job.label}.", file=sys.stderr)
    return load_results(folder / RESULTS, models=[job.label for job in jobs])


def study_of(variants, design, args):
    contenders = contenders_of(HARD | variants, design)
    return Study(scored(contenders, design, args), selectors(contenders))


def show(study):
    print(to_text(build_report(study, ["paired", "log-loss", "noise"])))


def detectable(design, args):
    show(study_of(GIST, design, args))


def harms(design, args):
    contenders = contenders_of(HARD | HARMS, design)
    results, names = scored(contenders, design, args), selectors(contenders)
    show(Study(results, names))
    for dose in HARMS:
        alone = Study(results, {name: names[name] for name in ("hard", dose)}).contests[0].result
        print(f"{dose} in an experiment of its own: {alone.outcome}, p = {alone.p_value:.3f}.")


def placebo(design, args):
    """Two sets of seeds of one arm stand in for two variants. They share no initial weights, unlike real variants."""
    results = scored(contenders_of(HARD, design), design._replace(seeds=max(POOL, 2 * design.seeds)), args)
    labels, study = sorted(results["method"].unique()), Study(results)
    for metric, scores in (("auc", study.suites[SCREEN.name]), ("log-loss", study.in_log_loss(SCREEN.name, labels))):
        errors = log_errors(scores.shared(labels), labels)
        alarms, detectables = np.transpose(list(placebo_trials(errors, design.seeds)))
        print(
            f"Placebo by {metric}: {alarms.mean():.1%} false alarms in {N_PLACEBOS:,} draws of {design.seeds} runs "
            f"against {design.seeds} from a pool of {len(labels)}. The median smallest detectable change is "
            f"{np.median(detectables):.1%}, and the runs' mean errors have a standard deviation of "
            f"{errors.mean(axis=1).std(ddof=1):.2%}."
        )


def placebo_trials(errors, n_seeds):
    rng = np.random.default_rng(0)
    for _ in range(N_PLACEBOS):
        first, second = rng.permutation(len(errors))[: 2 * n_seeds].reshape(2, -1)
        spread = Spread.of(errors[second] - errors[first])
        low, high = spread.estimate().interval
        yield not low <= 0 <= high, -math.expm1(-spread.detectable())


def priors(design, args):
    short, long = (study_of(PRIORS, each, args) for each in (design, LONG))
    agreements = []
    for quick, slow in zip(short.contests, long.contests, strict=True):
        results = quick.result, slow.result
        print(f"{quick.variant}: " + "; then ".join(f"{each.change:+.1%}, {each.outcome}" for each in results))
        if all(each.outcome in ("better", "worse") for each in results):
            agreements.append(quick.result.outcome == slow.result.outcome)
    print(f"Both are sure of {len(agreements)} of {len(PRIORS)} changes, and agree on {sum(agreements)} of those.")


PROOFS = {proof.__name__: proof for proof in (detectable, harms, placebo, priors)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("proofs", nargs="+", choices=PROOFS)
    parser.add_argument("--minutes", type=int, choices=DESIGNS, default=5)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path, default=Path("experiments/instrument"))
    arguments = parser.parse_args()
    for name in arguments.proofs:
        PROOFS[name](DESIGNS[arguments.minutes], arguments)
