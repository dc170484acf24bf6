"""Tables that need more runs than one pair: the noise between seeds, its sources, and where a gain comes from."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from analysis.report.document import Table, change_cells, change_column, numbers, pair_column, text
from analysis.report.pair_tables import by_suite
from analysis.report.study import Contest, Study, extent, titled
from analysis.stats.effect import estimate_effect, log_errors, noise_sources
from analysis.stats.pairing import Pair, Side, sides_of
from analysis.stats.variants import find_variant


def seed_noise(study: Study) -> Iterator[Table]:
    for where, contests in by_suite(study):
        rows = {}
        for contest in contests:
            for side in (contest.pair.a, contest.pair.b):
                if len(side.runs) > 1 and len(contest.shared.datasets):
                    levels = log_errors(contest.shared, side.methods).mean(axis=1)
                    # The root mean square of the gaps between all pairs of runs is sqrt(2) standard deviations.
                    gaps = np.expm1([np.sqrt(2) * levels.std(ddof=1), np.ptp(levels)])
                    rows[side.name] = (contest.suite, side.name, len(levels), len(contest.shared.datasets), *gaps)
        if not rows:
            continue
        data = pd.DataFrame(
            rows.values(), columns=["suite", "runs", "n_seeds", "n_datasets", "typical_gap", "largest_gap"]
        )
        columns = [
            text("Runs", data["runs"]),
            numbers("Seeds", data["n_seeds"], ".0f"),
            numbers("Datasets", data["n_datasets"], ".0f"),
            numbers("Typical gap %", 100 * data["typical_gap"], ".1f"),
            numbers("Largest gap %", 100 * data["largest_gap"], ".1f"),
        ]
        caption = "How far the errors of two runs differ when only the training seed does."
        yield Table(
            titled("Noise floor", where), data, columns, caption, {(where, each.name): each.shared for each in contests}
        )


def noise(study: Study) -> Iterator[Table]:
    for where, contests in by_suite(study):
        rows = []
        for contest in (each for each in contests if len(each.shared.datasets) > 1):
            sources = noise_sources(contest.shared, contest.pair.a.methods, contest.pair.b.methods)
            if total := np.nansum(list(sources.values())):
                shares = {source: variance / total for source, variance in sources.items()}
                rows.append({**contest.keys, "standard_error": np.sqrt(total), **shares})
        if not rows:
            continue
        data = pd.DataFrame(rows)
        columns = [pair_column(data), numbers("Std. error %", 100 * data["standard_error"], ".2f")]
        columns += [numbers(f"{source.capitalize()} %", 100 * data[source], ".0f") for source in sources]
        caption = (
            "The change's standard error, then each source's share of its variance. More seeds shrink Seeds and "
            "Interaction; more datasets, all but Seeds. A source without a figure cannot be told from that of datasets."
        )
        yield Table(titled("Sources of noise", where), data, columns, caption)


def attribution(study: Study) -> Iterator[Table]:
    """The `channel` arm has GIST's prior and Hard's labels, so it splits the gain in two."""
    for contest in study.deciding:
        arms = _three_arms(contest)
        if arms is None:
            continue
        hard, channel, gist = arms
        shared = contest.scores.shared([method for side in arms for method in side.methods])
        if shared.errors.empty:
            continue
        steps = {"prior": (hard, channel), "targets": (channel, gist), "both": (hard, gist)}
        data = pd.DataFrame(
            {"suite": contest.suite, "part": part, "a": a.name, "b": b.name, "n_seeds": len(a.runs)}
            | change_cells(estimate_effect(shared, a.methods, b.methods))
            for part, (a, b) in steps.items()
        )
        columns = [text("Due to", data["part"]), text("From", data["a"]), text("To", data["b"]), change_column(data)]
        caption = "The two parts multiply to the whole. The 95% intervals are not corrected for multiple comparisons."
        if len(hard.runs) == 1:
            caption += " With one training seed, they speak of these checkpoints only."
        title = f"{titled('Prior or targets', contest.suite)} ({extent(shared)})"
        yield Table(title, data, columns, caption, {(contest.suite, f"{channel.name} and its pair"): shared})


def _three_arms(contest: Contest) -> tuple[Side, Side, Side] | None:
    """Hard, channel and GIST of one recipe, at the seeds that all three have."""
    sides = {side["arm"]: side for side in (contest.pair.a, contest.pair.b)}
    if set(sides) != {"hard", "gist"}:
        return None
    hard, gist = sides["hard"], sides["gist"]
    for channel in sides_of(find_variant(contest.scores.models, "channel=arm=channel")):
        seeds = [seed for seed in channel.runs if seed in hard.runs and seed in gist.runs]
        if seeds and channel["beta"] == gist["beta"]:
            hard_runs, channel_runs, gist_runs = (side.at(seeds) for side in (hard, channel, gist))
            if not any(Pair(channel_runs, other).mismatches() for other in (hard_runs, gist_runs)):
                return hard_runs, channel_runs, gist_runs
    return None
