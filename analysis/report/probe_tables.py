"""Tables of the suite `probes`: what each dose costs each method, and the skills in which a pair differs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from analysis.report.document import Cells, Table, intervals, numbers, text
from analysis.report.study import Study
from analysis.stats.inference import Estimate, estimate_mean
from analysis.stats.pairing import pools
from analysis.stats.probes import Contrast, contrasts, responses
from analysis.wording import counted, listed
from gistbench._probes import PROBES, PROBES_SUITE

UNIT = "% of chance's error"


def _cells(name: str, estimate: Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), (estimate.mean, *estimate.interval), strict=True))


def errors_by_dose(study: Study) -> pd.DataFrame:
    """A row for each probe, method and dose. Errors and losses are fractions of chance's error."""
    if PROBES_SUITE not in study.suites:
        return pd.DataFrame()
    contests = [each for each in study.contests if each.suite == PROBES_SUITE]
    scores = contests[0].scores if contests else study.suites[PROBES_SUITE]
    finals = [model for model in scores.models.values() if not model["milestone"]] or scores.models.values()
    sides = pools(finals, [side for each in contests for side in (each.pair.a, each.pair.b)])
    return pd.DataFrame(
        {"probe": probe, "method": name, "n_seeds": len(sides[name]), "n_tables": response.n_tables, "dose": dose}
        | {"error": errors.mean(), **_cells("loss", estimate_mean(losses))}
        for (probe, name), response in responses(scores, sides).items()
        for dose, errors, losses in zip(PROBES[probe].doses, response.errors, response.losses, strict=True)
    )


def losses(study: Study) -> Iterator[Table]:
    if (by_dose := errors_by_dose(study)).empty:
        return
    data = by_dose.groupby(["probe", "method"]).tail(1).reset_index(drop=True)
    probes = data.drop_duplicates("probe")
    columns = [text("Probe", probes["probe"])]
    for name, own in data.groupby("method"):
        columns.append(
            intervals(str(name), own.set_index("probe").reindex(probes["probe"]), "loss", "+z.0f", scale=100)
        )
    full_doses = [PROBES[row.probe].wording.format(f"{row.dose:,}") for row in probes.itertuples()]
    columns += [numbers("Tables", probes["n_tables"], ".0f"), text("Full dose", full_doses)]
    caption = (
        f"How far the error rises from no dose to the full one, in {UNIT}, with uncorrected 95% intervals over tables "
        f"and seeds. A method that starts near chance has little to lose.{_failures(study)}"
    )
    yield Table("Loss at the full dose of each probe", data, columns, caption)


def _failures(study: Study) -> str:
    rows = study.suites[PROBES_SUITE].rows
    failed = rows["method"][rows["metric_error"].isna()].value_counts()
    if failed.empty:
        return ""
    who = listed(f"{name} failed on {counted(count, 'dataset')}" for name, count in failed.items())
    return f" {who}, and a table counts only where it is whole: see --table failures."


def doses(study: Study) -> Iterator[Table]:
    if (data := errors_by_dose(study)).empty:
        return
    rows = data.drop_duplicates(["probe", "dose"]).set_index(["probe", "dose"]).index
    columns = [text("Probe", rows.get_level_values("probe")), Cells("Dose", [f"{dose:,}" for _, dose in rows])]
    for name, own in data.groupby("method"):
        columns.append(numbers(str(name), 100 * own.set_index(["probe", "dose"])["error"].reindex(rows), ".1f"))
    yield Table("Error at each dose", data, columns, f"In {UNIT}, as a mean over tables and seeds.")


def skills(study: Study) -> Iterator[Table]:
    family = contrasts([(each.pair, each.shared) for each in study.contests if each.suite == PROBES_SUITE])
    if not family:
        return
    data = pd.DataFrame(
        {"a": each.pair.a.name, "b": each.pair.b.name, "probe": each.probe, "n_tables": each.a.n_tables}
        | {**_cells("excess_loss", each.excess), "p_value": each.excess.p_value}
        | {"sentence": _sentence(each) if each.is_detected else None}
        for each in family
    )
    findings: list[tuple[str, str]] = []
    for (a, b), of_pair in data.groupby(["a", "b"], sort=False):
        detected = of_pair.dropna(subset="sentence").sort_values("excess_loss", key=abs, ascending=False)
        none = ("all", f"{b} and {a} differ detectably on none of {counted(len(of_pair), 'probe')}.")
        findings += list(zip(detected["probe"], detected["sentence"], strict=True)) or [none]
    probes, sentences = zip(*findings, strict=True)
    caption = (
        f"Tests and 95% intervals are corrected as one family of {len(family)} (Bonferroni). "
        "Probes say where two methods differ, and never decide which is better."
    )
    yield Table("Skills that differ", data, [text("Probe", probes), text("Finding", sentences)], caption)


def _sentence(contrast: Contrast) -> str:
    sides = [(contrast.pair.b.name, contrast.b), (contrast.pair.a.name, contrast.a)]
    (weaker, weak), (stronger, strong) = sides if contrast.excess.mean > 0 else sides[::-1]
    ours, theirs = (100 * each.errors.mean(axis=(1, 2)) for each in (weak, strong))
    low, high = sorted(100 * np.abs(contrast.excess.interval))
    verb = "gains less" if theirs[-1] < theirs[0] and ours[-1] < ours[0] else "suffers more"
    sentence = (
        f"{weaker} {verb} from {contrast.probe} than {stronger}, by {100 * abs(contrast.excess.mean):.1f} points "
        f"[{low:.1f}, {high:.1f}] at the average dose. "
        f"Its error goes from {ours[0]:.0f} to {ours[-1]:.0f}% of chance's, "
        f"against {theirs[0]:.0f} to {theirs[-1]:.0f}%"
    )
    if (ours <= theirs).all():
        sentence += ", so it stays ahead, and had more to lose"
    if contrast.pair.rests_on_one_seed:
        sentence += ". With one seed, that may be this run's luck"
    return f"{sentence}."
