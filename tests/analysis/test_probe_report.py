"""The statistics of the probes, and their section of a report."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.report.figures import draw_figures
from analysis.report.probe_tables import errors_by_dose
from analysis.report.study import Study
from analysis.stats.probes import contrasts
from gistbench._probes import PROBES, dataset_name

TABLES = [f"table{number}" for number in range(12)]


def probed(harms, seeds=(None,), seed=0, noise=0.004):
    """Results from {arm: {probe: extra error at each step of dose}}. Every step costs every method 0.01 besides."""
    rng = np.random.default_rng(seed)
    levels, rows = rng.uniform(0.1, 0.3, len(TABLES)), []
    for arm, harm in harms.items():
        for train_seed in seeds:
            run = {"method": arm}
            if train_seed is not None:
                run = {"method": f"{arm}{train_seed}", "arm": arm, "train_seed": train_seed, "arch": "net", "stage": 1}
            errors = {}
            for probe, about in PROBES.items():
                slope = 0.01 + harm.get(probe, 0) + noise * rng.normal() * (train_seed is not None)
                for table, level in zip(TABLES, levels, strict=True):
                    start = errors.setdefault(dataset_name(table, probe, about.doses[0]), level + noise * rng.normal())
                    for step, dose in enumerate(about.doses[1:], 1):
                        errors[dataset_name(table, probe, dose)] = start + step * slope + noise * rng.normal()
            rows += [run | {"dataset": name, "metric_error": error} for name, error in errors.items()]
    return pd.DataFrame(rows).assign(suite="probes", fold=0, problem_type="binary", chance_error=0.5)


def family_of(results, *names):
    return contrasts([(each.pair, each.shared) for each in Study(results, names).contests])


def errors_of(results, method, probe):
    """Doses by tables."""
    errors = results[results["method"] == method].set_index("dataset")["metric_error"] / 0.5
    return np.array([[errors[dataset_name(table, probe, dose)] for table in TABLES] for dose in PROBES[probe].doses])


@pytest.fixture(scope="module")
def results():
    return probed({"a": {}, "b": {"gaps": 0.02}, "c": {"rotation": -0.008}})


def test_losses_and_tests_are_those_of_students_t(results, table):
    a, b = (errors_of(results, method, "label noise") for method in "ab")
    row = table(results, "probes").set_index(["probe", "method"]).loc["label noise", "b"]
    interval = stats.ttest_rel(b[-1], b[0]).confidence_interval()
    assert row[["loss", "loss_low", "loss_high"]].tolist() == pytest.approx([(b[-1] - b[0]).mean(), *interval])
    found = table(results, "skills", "--compare", "a", "b", "c").set_index(["b", "probe"])
    for probe in PROBES:
        a, b = (errors_of(results, method, probe) for method in "ab")
        test = stats.ttest_rel(b[1:].mean(axis=0) - b[0], a[1:].mean(axis=0) - a[0])
        row, family = found.loc["b", probe], 2 * len(PROBES)
        assert row["p_value"] == pytest.approx(min(test.pvalue * family, 1), abs=1e-12)
        assert [row["excess_loss_low"], row["excess_loss_high"]] == pytest.approx(
            test.confidence_interval(1 - 0.05 / family)
        )


def test_a_sentence_names_each_planted_weakness_and_no_other(results, table):
    sentences = table(results, "skills", "--compare", "a", "b", "c")["sentence"].dropna()
    assert sentences.str.partition(", by")[0].tolist() == [
        "b suffers more from gaps than a",
        "a suffers more from rotation than c",
    ]


def test_the_luck_of_seeds_is_no_skill():
    """Each run has slopes of its own, which all tables share, and which a test over tables alone takes for skills."""
    placebos = [probed({"hard": {}, "mine": {}}, range(4), seed) for seed in range(10)]
    tests = [each.excess for results in placebos for each in family_of(results, "hard", "mine")]
    alarms = sum(replace(each, correction=1).p_value < 0.05 for each in tests)
    assert alarms <= stats.binom.ppf(0.99, len(tests), 0.05)
    lucky = [each for each in family_of(placebos[0], "hard0", "mine0") if each.is_detected]
    assert lucky and lucky[0].pair.rests_on_one_seed
    harmed = family_of(probed({"hard": {}, "mine": {"gaps": 0.05}}, range(4)), "hard", "mine")
    assert [each.probe for each in harmed if each.is_detected] == ["gaps"]


def test_a_method_that_is_worse_throughout_lacks_no_one_skill(results):
    worse = results.assign(metric_error=results["metric_error"] + 0.1 * (results["method"] == "b"))
    assert [each.probe for each in family_of(worse, "a", "b") if each.is_detected] == ["gaps"]


def test_sentences_say_when_the_loser_stays_ahead_and_when_both_gain(table):
    results = probed({"a": {"long context": -0.03}, "b": {"long context": -0.02, "gaps": 0.01}})
    results["metric_error"] += 0.1 * (results["method"] == "a")
    found = table(results, "skills", "--compare", "a", "b").set_index("probe")["sentence"]
    assert found["gaps"].endswith("so it stays ahead, and had more to lose.")
    assert found["long context"].startswith("b gains less from long context than a")


def test_a_quantitys_units_do_not_matter(results):
    units = 10.0 ** results["dataset"].str.extract(r"(\d+)")[0].astype(int).sub(6)
    scaled = results.assign(
        problem_type="regression", metric_error=results["metric_error"] * units, chance_error=units / 2
    )
    pd.testing.assert_frame_equal(errors_by_dose(Study(scaled)), errors_by_dose(Study(results)))


def test_a_failure_costs_its_table_and_a_probe_that_one_cannot_do_holds_back_no_other(results, report, table):
    is_b = results["method"] == "b"
    fails = is_b & (results["dataset"].str.contains("/gaps/") | (results["dataset"] == "table3/imbalance/4"))
    broken = results.assign(metric_error=results["metric_error"].mask(fails))
    counts = table(broken, "probes").pivot(index="probe", columns="method", values="n_tables").fillna(0)
    assert counts.loc[["gaps", "imbalance", "rotation"]].to_numpy().tolist() == [[12, 0, 12], [11] * 3, [12] * 3]
    assert "b failed on 37 datasets" in " ".join(report(broken)[1].split())


@pytest.mark.parametrize("style", ["text", "markdown", "latex", "html", "json"])
def test_every_format_has_the_sentences_and_the_losses(results, report, style):
    status, out, _ = report(results, "--compare", "a", "b", "--format", style)
    assert status == 0 and "b suffers more from gaps than a" in out and "sharp thresholds" in out
    assert "Verdict on" not in out and "Leaderboard" not in out
    assert out.count("<img") == 2 * (style == "html")


def test_probes_leave_the_verdict_and_the_ranking_as_they_were(results, report, simulate):
    real = simulate({"a": {}, "b": {"shift": -0.1}}, suite="screen")
    flags = "--compare", "a", "b", "--format", "json"
    alone, beside = (json.loads(report(each, *flags)[1]) for each in (real, pd.concat([real, results])))
    assert beside["verdicts"] == alone["verdicts"]
    assert beside["tables"].keys() - alone["tables"].keys() == {"skills", "probes"}
    assert all(beside["tables"][name] == rows for name, rows in alone["tables"].items())


def test_panels_show_each_probes_errors_with_seeds_pooled():
    results = probed({"hard": {}, "gist": {}}, range(2))
    panels = {axes.get_title("left"): axes for plot in draw_figures(Study(results)) for axes in plot.figure.axes}
    assert sorted(panels) == sorted(probe.capitalize() for probe in PROBES)
    drawn = [line.get_ydata() for line in panels["Gaps"].lines]
    means = [
        np.mean([errors_of(results, f"{arm}{seed}", "gaps") for seed in (0, 1)], axis=(0, 2))
        for arm in ("gist", "hard")
    ]
    np.testing.assert_allclose(drawn, 100 * np.array(means))


def test_what_probes_cannot_give_is_refused_with_a_remedy(results, report, trio):
    status, _, error = report(results, "--table", "leaderboard")
    assert status == 2 and "--table probes" in error
    status, _, error = report(trio, "--table", "probes")
    assert status == 2 and "gistbench run probes" in error
    status, out, _ = report(results[results["dataset"].isin(TABLES)])
    assert status == 0 and "every dose" in out
