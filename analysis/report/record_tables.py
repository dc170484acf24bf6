"""Tables of what was run, rather than of how well it did."""

from collections.abc import Iterator

import pandas as pd

from analysis.report.document import Table, keyed, numbers, text
from analysis.report.study import Contest, Ranking, Study, titled
from analysis.stats.variants import recorded


def splits(study: Study) -> Iterator[Table]:
    """The frame as it came, so that its CSV can be read back."""
    data = study.results
    columns = [text(name, data[name]) for name in ("suite", "dataset", "fold", "method", "status") if name in data]
    yield Table("Results by split", data, [*columns, numbers("metric_error", data["metric_error"], ".6f")])


def left_out(study: Study) -> Iterator[Table]:
    comparisons: list[Ranking | Contest] = [*study.every_ranking, *study.contests]
    views = [view for each in comparisons for view in each.coverage.items()]
    rows = [(*where, dataset, why) for where, shared in views for (_, dataset), why in shared.left_out.items()]
    if rows:
        data = pd.DataFrame(rows, columns=["suite", "comparison", "dataset", "reason"])
        yield Table("Datasets left out", data, [text(name.capitalize(), data[name]) for name in data.columns])


def failures(study: Study) -> Iterator[Table]:
    for suite, scores in study.suites.items():
        failed = scores.rows[scores.rows["metric_error"].isna()]
        if failed.empty:
            continue
        causes = failed["failure"].where(failed["failure"].notna(), "no score")
        data = failed.groupby(["method", "dataset", causes]).size().rename("n_splits").reset_index()
        columns = [text(name.capitalize(), data[name]) for name in ("method", "dataset", "failure")]
        columns.append(numbers("Splits", data["n_splits"], ".0f"))
        yield Table(titled("Failed splits", suite), keyed({"suite": suite}, data), columns)


def provenance(study: Study) -> Iterator[Table]:
    data = pd.concat(scores.methods.reset_index() for scores in study.suites.values())
    data = data.drop_duplicates(["method", "digest", "provenance"], ignore_index=True)
    data = data[data["milestone"] != 1].drop(columns="milestone")
    described = ["; ".join(_facts(row)) or "not recorded" for row in data.drop(columns="method").to_dict("records")]
    yield Table("Provenance", data, [text("Method", data["method"]), text("Made from", described)])


def _facts(about: dict[str, object]) -> Iterator[str]:
    about |= recorded(about.pop("provenance"))
    return (f"{name}: {_shown(value)}" for name, value in about.items() if _is_known(value))


def _is_known(value: object) -> bool:
    return bool(value) if isinstance(value, dict | list) else not pd.isna(value)


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return f"({', '.join(f'{name} {_shown(inner)}' for name, inner in value.items() if _is_known(inner))})"
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
