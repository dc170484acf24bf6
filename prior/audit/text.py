"""An audit as text."""

import numpy as np

from prior.audit.exactness import CRITICAL_Z
from prior.audit.survey import BIN_EDGES, N_BINS, KindSurvey, Survey


def _spread(values: list[float], style: str) -> str:
    return " / ".join(format(value, style) for value in np.percentile(values, [5, 50, 95]))


def _coverage(survey: Survey, arm: str) -> list[str]:
    n_tasks = sum(len(kind.entropies) for kind in survey.kinds.values())
    n_queries = sum(kind.n_queries for kind in survey.kinds.values())
    soft = sum(kind.n_queries for name, kind in survey.kinds.items() if name != "one_hot") / n_queries
    accepted = f"{len(survey.attempts) / sum(survey.attempts):.1%} of attempts" if survey.attempts else "not reported"
    lines = [
        f"Arm {arm}: {n_tasks:,} tasks. Accepted: {accepted}. Soft targets: {soft:.1%} of queries.",
        "",
        f"{'kind':<9}{'tasks':>7}{'share':>8}   label entropy in nats: mean (5% / median / 95%)",
    ]
    for name, kind in survey.kinds.items():
        count, entropy = len(kind.entropies), f"{np.mean(kind.entropies):.3f} ({_spread(kind.entropies, '.3f')})"
        lines.append(f"{name:<9}{count:>7,}{count / n_tasks:>8.1%}   {entropy}")
    if survey.sigmas:
        lines += ["", f"Noise scale sigma, 5% / median / 95%: {_spread(survey.sigmas, '.3g')}"]
    return lines


def _reliability_cell(kind: KindSurvey, number: int) -> str:
    count, targets, drawn = kind.reliability[:, number]
    return f"{targets / count:>9.4f}{drawn / count:>8.4f}{count:>11,.0f}" if count else " " * 28


def _reliability(survey: Survey) -> list[str]:
    lines = [
        "Reliability: the mean target of a class, against how often it was drawn",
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
