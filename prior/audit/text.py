"""An audit or a comparison as text."""

import numpy as np
import pandas as pd

from prior.audit.comparison import MEASURES, STANDS_OUT, UNLEARNABLE, Comparison
from prior.audit.exactness import CRITICAL_Z
from prior.audit.survey import BIN_EDGES, N_BINS, KindSurvey, Survey

_LEAST_NEAR_SHOWN = 5


def _spread(values: list[float], style: str) -> str:
    return " / ".join(format(value, style) for value in np.percentile(values, [5, 50, 95]))


def _coverage(survey: Survey, arm: str) -> list[str]:
    n_tasks = sum(len(kind.softness) for kind in survey.kinds.values())
    n_queries = sum(kind.n_queries for kind in survey.kinds.values())
    soft = sum(kind.n_queries for name, kind in survey.kinds.items() if name != "one_hot") / n_queries
    accepted = f"{len(survey.attempts) / sum(survey.attempts):.1%} of attempts" if survey.attempts else "not reported"
    softness = survey.softness
    lines = [
        f"Arm {arm}: {n_tasks:,} tasks. Accepted: {accepted}. Soft targets: {soft:.1%} of queries.",
        "",
        f"{'kind':<9}{'tasks':>7}{'share':>8}   label {softness.name} in {softness.unit}: mean (5% / median / 95%)",
    ]
    for name, kind in survey.kinds.items():
        count, spread = len(kind.softness), f"{np.mean(kind.softness):.3f} ({_spread(kind.softness, '.3f')})"
        lines.append(f"{name:<9}{count:>7,}{count / n_tasks:>8.1%}   {spread}")
    if survey.sigmas:
        lines += ["", f"Noise scale sigma, 5% / median / 95%: {_spread(survey.sigmas, '.3g')}"]
    return lines


def _reliability_cell(kind: KindSurvey, number: int) -> str:
    count, targets, drawn = kind.reliability[:, number]
    return f"{targets / count:>9.4f}{drawn / count:>8.4f}{count:>11,.0f}" if count else " " * 28


def _reliability(survey: Survey) -> list[str]:
    lines = [
        f"Reliability: the mean target of {survey.softness.outcome}, against how often it was drawn",
        " " * 12 + "".join(f"{name:>28}" for name in survey.kinds),
        f"{'target':<12}" + f"{'mean':>9}{'drawn':>8}{'cases':>11}" * len(survey.kinds),
    ]
    for number in range(N_BINS):
        cells = "".join(_reliability_cell(kind, number) for kind in survey.kinds.values())
        lines.append(f"{BIN_EDGES[number]:.2f} to {BIN_EDGES[number + 1]:.2f}{cells}".rstrip())
    return lines


def _checks(survey: Survey) -> list[str]:
    verdict = {True: "pass", False: "FAIL"}
    lines = [f"Checks (z is near 0 for exact targets; the limit is {CRITICAL_Z})"]
    for name, kind in survey.kinds.items():
        impossible = f", {kind.n_impossible:,} labels with target 0" if kind.n_impossible else ""
        lines += [
            f"{name:<9} {verdict[kind.labels_follow_targets]}  query labels follow the targets "
            f"(z = {kind.on_targets.z:.2f}{impossible})",
            f"{name:<9} {verdict[kind.features_add_nothing]}  features add nothing to the targets "
            f"(z = {kind.on_features.z:.2f})",
        ]
    failed = "The targets are not exact. Acceptance may read query labels, or features may reveal more than targets do."
    return [*lines, "", "No departure from exact targets was detected." if survey.passed else failed]


def format_survey(survey: Survey, arm: str) -> str:
    return "\n".join([*_coverage(survey, arm), "", *_reliability(survey), "", *_checks(survey)])


def _figure(value: float) -> str:
    return "-" if np.isnan(value) else format(value, "z.2f" if value < 10 else ".0f")


def _spreads(comparison: Comparison) -> list[str]:
    table = {}
    for number, (name, frame) in enumerate(comparison.sources):
        is_apart = (comparison.chance_above(name) - 0.5).abs() > STANDS_OUT if number else {}
        table[f"{name} ({len(frame)}{'' if number else ' tables'})  "] = {
            measure: "{} ({} to {})".format(*map(_figure, frame[measure].quantile([0.5, 0.1, 0.9])))
            + (" *" if is_apart.get(measure) else "  ")
            for measure in MEASURES
        }
    return [
        "Median (10% to 90%). * The source stands out: in three of four pairs with a real table, it is on one side.",
        *map(str.rstrip, pd.DataFrame(table).to_string().splitlines()),
    ]


def _least_near(comparison: Comparison, arm: str) -> list[str]:
    tables = comparison.least_near(arm)
    shown = tables.head(_LEAST_NEAR_SHOWN)
    width = max(map(len, shown.index))
    return [
        f"Tables that {arm} comes least near (median distance {tables['distance'].median():.2f})",
        *(
            f"  {name:<{width}} {distance:5.2f}  {measure}: {_figure(real)}, and {_figure(tasks)} in the nearest tasks"
            for name, distance, measure, real, tasks in shown.itertuples()
        ),
    ]


def format_comparison(comparison: Comparison) -> str:
    def unlearnable(frame: pd.DataFrame) -> float:
        return (frame["learnable"] < UNLEARNABLE).mean()

    warnings = [
        f"Next to nothing can be learnt from {unlearnable(tasks):.0%} of the tasks of {arm}, against "
        f"{unlearnable(comparison.real):.0%} of {comparison.suite}. Check that its labels depend on its features."
        for arm, tasks in comparison.arms.items()
        if unlearnable(tasks) > 0.5
    ]
    parts = [
        warnings,
        _spreads(comparison),
        *(_least_near(comparison, arm) for arm in comparison.arms),
        [f"{name}: {meaning}" for name, meaning in MEASURES.items()],
        ["Nearness to real tables has not been shown to predict accuracy. `gistbench experiment` measures that."],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
