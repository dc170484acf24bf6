"""What may be compared with what, and the report of an experiment: variants, seeds and milestones."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from analysis.report.contents import build_report
from analysis.report.figures import draw_figures
from analysis.report.formats import to_json, to_text
from analysis.report.html import to_html
from analysis.report.study import Study
from analysis.stats.curves import Curve, equivalent_gain
from gistbench import leaderboard, paired_comparison

SLOPE = -0.2  # of log error against log tables
STEPS = [0, 100, 200, 400, 800]


def model(arm="gist", recipe="r1", settings=None, inference=None, training=None, **columns):
    """The columns of one checkpoint, with its provenance as the harness stores it."""
    usual = {"parent": None, "reuse": 1, "stages": [{"learning_rate": 0.002}]}
    card = {"training": {"recipe": usual | (settings or {}), **(training or {})}} | columns.pop("card", {})
    used = {"kind": "checkpoint", "weights": repr(columns), "n_estimators": 2, **(inference or {})}
    return {"arm": arm, "recipe": recipe, "provenance": json.dumps({"settings": used, "card": card}), **columns}


def seeds(name, count=3, **about):
    return {f"{name}{seed}": model(train_seed=seed, **about) for seed in range(count)}


def milestones(name, speed=1.0, seconds_a_table=0.01, **about):
    """Error falls as a power of tables, so a run that learns `speed` times as fast has just that gain."""
    return {
        f"{label}-{step}": columns
        for step in STEPS
        for label, columns in seeds(
            name,
            step=step,
            tables_seen=8 * step,
            train_seconds=8 * step * seconds_a_table,
            milestone=int(step < STEPS[-1]),
            shift=SLOPE * np.log(speed * max(step, 20) / STEPS[-1]),
            **about,
        ).items()
    }


def data(study, name):
    return pd.concat(table.data for table in build_report(study, [name]).tables[name])


@pytest.mark.parametrize("change", [{"task": "f" * 16}, {"task": None, "n_rows": 77}], ids=["digest", "shape"])
def test_scores_of_other_data_are_neither_paired_nor_ranked(simulate, caplog, change):
    results = simulate({"a": {}, "b": {"shift": -0.3}}, n_datasets=3)
    results.loc[(results["method"] == "b") & (results["dataset"] == "table-01"), list(change)] = list(change.values())
    assert paired_comparison(results, "a", "b").left_out == {"table-01": "a saw other data or splits than b"}
    assert leaderboard(results)["n_datasets"].tolist() == [2, 2]
    changed = paired_comparison(results[results["dataset"] == "table-01"], "a", "b")
    assert (changed.outcome, changed.n_datasets) == ("no verdict", 0)


def test_scores_that_cannot_show_their_data_get_a_caveat_beside_the_verdict(simulate, caplog):
    results = simulate({"a": {}, "b": {"shift": -0.3}})
    assert "do not record" not in paired_comparison(results, "a", "b").verdict
    foreign = results.assign(task=results["task"].where(results["method"] == "a"))
    assert "The scores of b do not record their data and splits" in paired_comparison(foreign, "a", "b").verdict
    leaderboard(foreign)
    assert "The scores of b do not record" in caplog.text


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"inference": {"n_estimators": 8}}, "inference settings (n_estimators 2 and 8)"),
        ({"inference": {"temperature": 0.8}}, "inference settings (temperature unset and 0.8)"),
        ({"recipe": "r2", "settings": {"loss_code": "abc"}}, "recipes (r1 and r2: loss_code unset and abc)"),
        ({"card": {"code_digest": "abc"}}, "networks' sources"),
        ({"step": 5}, "training steps"),
    ],
)
def test_any_other_difference_is_named_beside_the_verdict(simulate, change, named):
    control = {"h": model("hard")}
    assert not paired_comparison(
        simulate(control | {"g": model(training={"arm_code": "x"})}), "hard", "gist"
    ).mismatches
    for names in [("hard", "gist"), ("h", "g")]:
        result = paired_comparison(simulate(control | {"g": model(**change)}), *names)
        assert result.mismatches == (named,)
        assert f"not a matched pair: their {named} differ" in result.verdict


@pytest.mark.parametrize(
    "edit",
    [
        {"training": {"arm_code": "edited"}},
        {"card": {"code_digest": "edited"}},
        {"inference": {"network_code": "edited"}},
        {"inference": {"n_estimators": 8}},
        {"recipe": "r2", "settings": {"loss_code": "edited"}},
    ],
)
def test_models_whose_code_or_inference_differs_are_not_seeds_of_one_arm(simulate, edit):
    runs = seeds("h", arm="hard") | seeds("m", 2, arm="mine") | {"late": model("mine", train_seed=2, **edit)}
    contests = Study(simulate(runs), ["hard", "mine"]).contests
    assert sorted(contest.pair.b.methods for contest in contests) == [["late"], ["m0", "m1"]]


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"recipe": "r2", "settings": {"reuse": 4}}, ("reuse=1", "reuse=4")),
        ({"recipe": "r2", "settings": {"reuse": 4}}, ("r1", "r2")),
        ({"recipe": "r2", "settings": {"stages": [{"learning_rate": 0.01}]}}, ("r1", "stages.1.learning_rate=1e-2")),
        ({"beta": 0.3}, ("gist,beta=0.15", "gist,beta=0.3")),
        ({"recipe": "r2", "arch": "net", "card": {"code": "my.py:Net"}}, ("tabswift", "arch=nets/my.py:Net")),
    ],
)
def test_two_variants_are_compared_over_seeds(simulate, change, names):
    results = simulate(
        seeds("x") | seeds("y", shift=-0.1, **change) | seeds("h", arm="hard", recipe="r0", arch="other")
    )
    result = paired_comparison(results[results["arm"] == "gist"], *names)
    assert (result.outcome, result.n_seeds, result.mismatches) == ("better", 3, ())
    assert result.change == pytest.approx(np.expm1(-0.1), abs=0.015)


def test_a_setting_that_no_model_has_is_refused_with_those_that_differ(simulate):
    results = simulate(seeds("x", 1) | seeds("y", 1, recipe="r2", settings={"reuse": 4}))
    with pytest.raises(ValueError, match=r"No model has reuse=2. The models differ in: recipe=r1 or r2, reuse=1 or 4"):
        paired_comparison(results, "reuse=1", "reuse=2")


@pytest.mark.parametrize(("b", "outcome"), [(0.46, "no verdict"), (0.2, "one seed cannot tell")])
def test_models_at_chance_are_not_judged_against_each_other(simulate, b, outcome):
    results = simulate({"h": model("hard"), "g": model()}).assign(chance_error=0.5)
    results["metric_error"] = results["method"].map({"h": 0.5, "g": b}) + 0.01 * results["metric_error"]
    study = Study(results)
    assert study.contests[0].result.outcome == outcome
    assert "clearly better than predicting class frequencies" in study.contests[0].result.verdict
    assert (json.loads(to_json(build_report(study)))["verdicts"][0]["change"] is None) == (outcome == "no verdict")


def test_the_verdict_says_what_one_percent_would_take(simulate):
    results = simulate(seeds("h", arm="hard", train_seconds=60) | seeds("g", train_seconds=60), 60, noise=0)
    results[["time_train_s", "time_infer_s"]] = 0.0, 30 / 180
    is_gist = results["arm"] == "gist"
    by_seed = results.assign(
        metric_error=results["metric_error"] * np.exp(is_gist * 0.01 * (results["train_seed"] - 1))
    )
    result = paired_comparison(by_seed, "hard", "gist")
    # Ten draws would find one standard deviation, were that known. Three seeds may well have understated it.
    assert (result.seeds_needed, result.minutes_needed) == (22, pytest.approx(66))
    assert "1% would take about 22 seeds and 6" in result.verdict
    by_dataset = results["metric_error"] * np.exp(is_gist * 0.1 * (results["n_rows"] // 1000 % 2))
    assert "no number of seeds" in paired_comparison(results.assign(metric_error=by_dataset), "hard", "gist").verdict


@pytest.mark.parametrize(
    ("lineages", "said"),
    [
        (([], []), "Both were trained from scratch"),
        (([{"arm": "hard"}], [{"arm": "hard"}]), "may favour the trunk's own arm, hard"),
        (([{"arm": "hard"}], [{"arm": "gist"}]), "Each continues an earlier checkpoint of its own"),
    ],
)
def test_the_verdict_says_which_question_was_asked(simulate, lineages, said):
    runs = {
        arm + "-0": model(arm, settings={"parent": "p" if lineage else None}, training={"lineage": lineage})
        for arm, lineage in zip(("hard", "gist"), lineages, strict=True)
    }
    assert said in paired_comparison(simulate(runs), "hard", "gist").verdict


@pytest.fixture(scope="module")
def experiment(simulate):
    slow = {"arm": "hard", "recipe": "r2", "settings": {"reuse": 4}, "seconds_a_table": 0.02}
    runs = milestones("h", arm="hard") | milestones("g", speed=2) | milestones("s", **slow)
    real = simulate(runs, n_folds=1, noise=0.002, suite="screen")
    real["log_loss"] = real["metric_error"].where(real["problem_type"] == "multiclass", real["metric_error"] ** 2)
    synthetic = real[real["milestone"] == 0].assign(suite="synthetic", generator=lambda rows: rows["regime"])
    synthetic.loc[(synthetic["generator"] == "temporal") & (synthetic["arm"] == "gist"), "metric_error"] *= 2
    results = pd.concat([real, synthetic, simulate({"lightgbm": {}}, suite="unrelated")], ignore_index=True)
    return Study(results, ["control=hard,r1", "faster=gist", "slower=reuse=4"])


def test_an_experiment_s_report_has_a_verdict_for_each_variant_and_no_clutter(experiment):
    report = build_report(experiment)
    text, verdicts = to_text(report), json.loads(to_json(report))["verdicts"]
    assert [line for line in text.splitlines() if line.startswith("Verdict")] == [
        "Verdict on screen: BETTER",
        "Verdict on screen: NO DETECTABLE DIFFERENCE",
    ]
    assert "unrelated" not in text
    assert max(map(len, text.splitlines())) <= 100
    assert [(each["variant"], each["suite"]) for each in verdicts] == [
        (variant, suite) for suite in ("screen", "synthetic") for variant in ("faster", "slower")
    ]
    assert list(verdicts[0]) == ["variant", "suite", "change", "low", "high", "detectable"]
    assert verdicts[0]["low"] < 2**SLOPE - 1 < verdicts[0]["high"] < 0
    assert set(data(experiment, "leaderboard")["method"]) == {"control", "faster", "slower"}
    pooled = {"gist tabswift": 3, "hard tabswift (recipe r1)": 3, "hard tabswift (recipe r2)": 3}
    assert leaderboard(experiment.results.query("suite == 'screen'"))["n_seeds"].to_dict() == pooled


def test_synthetic_tasks_are_shown_by_generator_and_give_no_headline(experiment):
    changes = data(experiment, "generators").query("b == 'faster'").set_index("generator")["change"] + 1
    assert (changes / 2**SLOPE).to_dict() == pytest.approx({"grouped": 1, "iid": 1, "temporal": 2}, abs=0.02)
    text = to_text(build_report(Study(experiment.results.query("suite == 'synthetic'"), ["hard", "gist"])))
    assert "Verdict on" not in text
    assert "synthetic tasks never decide" in text


def test_curves_give_the_planted_gain_and_the_cost_of_being_slow(experiment):
    curve = data(experiment, "curves").query("runs == 'control' and step > 0")
    assert np.polyfit(np.log(curve["tables_seen"]), np.log(curve["error"]), 1)[0] == pytest.approx(SLOPE, abs=0.005)
    assert (curve["error_low"] < curve["error_high"]).all()
    assert data(experiment, "gain")["gain"].tolist() == pytest.approx([2, 1], abs=0.03)
    assert data(experiment, "gain")["gain_in_time"].tolist() == pytest.approx([np.nan, 0.5], abs=0.03, nan_ok=True)
    equal = data(experiment, "equal-cost").set_index("equal")
    assert (set(equal["b"]), equal["amount"].to_dict()) == ({"slower"}, {"tables": 6400, "seconds": 64})
    assert equal["change"].tolist() == pytest.approx([0, 0.5**SLOPE - 1], abs=0.005)
    assert "slower took 2 times as long to train" in experiment.contests[1].result.verdict
    (axes,) = draw_figures(experiment, {"curves"})[0].figure.axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), curve["error"])
    assert 'alt="Learning curves on screen"' in to_html(build_report(experiment, ["curves"]))


@pytest.mark.parametrize(
    ("control", "variant", "said"),
    [([9.9], [5.6], None), ([10], [20], "2"), ([30, 4, 4], [4, 4, 4], None), ([30, 4, 4], [6, 6, 6], "1.5")],
)
def test_a_slow_start_or_one_slow_seed_is_no_cost_of_a_variant(simulate, control, variant, said):
    times = {"r1": control, "r2": variant}
    results = simulate({f"{name}-{k}": model(recipe=name, train_seed=k) for name in times for k in range(len(control))})
    results["train_seconds"] = [times[name][int(k)] for name, k in results["method"].str.split("-")]
    found = re.search(r"([\d.]+) times as long", paired_comparison(results, "r1", "r2").verdict)
    assert (found and found[1]) == said


def test_a_branch_s_curve_counts_from_its_trunk(simulate):
    branch = {"training": {"lineage": [{"arm": "hard", "tables_seen": 5000, "seconds": 70, "own_seconds": 50}]}}
    results = simulate(milestones("h", arm="hard", **branch) | milestones("g", **branch), n_datasets=2, n_folds=1)
    results[["tables_seen", "train_seconds"]] += [5000, 50]
    costs = data(Study(results), "curves")[["tables_seen", "train_seconds"]].head(2)
    assert costs.to_numpy().tolist() == [[0, 0], [800, 8]]


def test_a_model_beside_its_own_continuation_counts_all_its_training(simulate):
    earlier = {"lineage": [{"arm": "gist", "tables_seen": 6400, "seconds": 64}]}
    results = simulate(milestones("a") | milestones("b", recipe="r2", settings={"parent": "p"}, training=earlier))
    results.loc[results["recipe"] == "r2", ["tables_seen", "train_seconds"]] += [6400, 64]
    assert "2 times as many tables and 2 times as long" in paired_comparison(results, "r1", "r2").verdict
    assert data(Study(results, ["r1", "r2"]), "curves")["tables_seen"].max() == 12800


def test_a_final_model_and_its_last_milestone_count_once(simulate):
    study = Study(simulate({"h": model("hard", step=8), "g": model(step=8), "g-step8": model(step=8)}))
    assert [contest.pair.methods for contest in study.contests] == [["h", "g-step8"]]
    assert "No partner to compare with for g on tabarena." in study.notes
    thinly_scored = study.results.query("method != 'g-step8' or fold == 0")
    assert Study(thinly_scored).contests[0].pair.methods == ["h", "g"]


def test_a_seed_that_stopped_early_is_not_pooled_with_those_that_finished(simulate):
    runs = seeds("h", arm="hard", step=800) | seeds("g", 2, step=800) | {"g2": model(train_seed=2, step=100)}
    study = Study(simulate(runs))
    assert [contest.pair.b.methods for contest in study.contests] == [["g0", "g1"]]
    assert "No partner to compare with for g2 on tabarena." in study.notes


@pytest.mark.parametrize("speed", [0.5, 1, 1.5])
def test_the_gain_s_interval_covers_the_planted_gain(speed):
    rng, tables = np.random.default_rng(0), np.array(STEPS[1:], dtype=float)

    def curve(speed):
        noise = rng.normal(0, 0.01, (1, 4, 1)) + rng.normal(0, 0.03, (4, 4, 30))
        return Curve(STEPS[1:], {"tables_seen": tables}, SLOPE * np.log(speed * tables)[:, None, None] + noise)

    gains = [equivalent_gain(curve(1), curve(speed)) for _ in range(20)]
    assert sum(gain.low <= speed <= gain.high for gain in gains) >= 17
    assert np.median([gain.high / gain.low for gain in gains]) < 1.5
    assert equivalent_gain(curve(1), curve(100)).factor == np.inf


def test_log_loss_stands_beside_auc_and_can_decide(experiment):
    rows = data(experiment, "log-loss").query("b == 'faster' and datasets == 'binary'").set_index("metric")
    assert (rows["change"] + 1).to_dict() == pytest.approx({"1 - AUC": 2**SLOPE, "log loss": 4**SLOPE}, abs=0.005)
    by_loss = (
        Study(experiment.results.query("suite == 'screen'"), ["hard", "gist"], by_log_loss=True).contests[0].result
    )
    assert 1 + by_loss.change == pytest.approx(2 ** (SLOPE * (2 * 8 + 4) / 12), abs=0.005)


def test_the_effect_is_broken_down_by_classes_imbalance_and_the_length_of_small_tables(simulate):
    results = simulate({"a": {}, "b": {}}, noise=0).assign(n_rows=lambda rows: rows["n_rows"] // 10)
    results["n_classes"] = np.where(results["problem_type"] == "binary", 2, 7)
    results["minority_share"] = np.where(results["regime"] == "temporal", 0.1, 1) / results["n_classes"]
    results.loc[(results["method"] == "b") & (results["regime"] == "temporal"), "metric_error"] *= 0.5
    groups = data(Study(results, ["a", "b"]), "paired-breakdown").set_index(["factor", "group"])
    assert groups.loc["imbalance", "change"].to_dict() == pytest.approx({"slight": 0, "severe": -0.5})
    assert groups.loc["classes", "n_datasets"].to_dict() == {"2": 8, "6 and more": 4}
    assert groups.loc["rows", "n_datasets"].to_dict() == {"under 650": 6, "650 and more": 6}


@pytest.mark.parametrize(
    ("change", "names", "named"),
    [
        ({"settings": {"reuse": 4}, "beta": 0.3}, ("reuse=1", "reuse=4"), "betas"),
        ({"settings": {"reuse": 4, "arm": {"flip": 0}}}, ("reuse=1", "reuse=4"), "arm.flip unset and 0"),
        ({"settings": {"sizes": {"width": 8}}, "arm": "mine"}, ("gist,tabswift", "mine,tabswift"), "sizes.width"),
    ],
)
def test_asking_for_one_difference_excuses_no_other(simulate, change, names, named):
    (found,) = paired_comparison(simulate({"x": model(), "y": model(recipe="r2", **change)}), *names).mismatches
    assert named in found


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"settings": {"arm": {"flip": 0}}}, ("arm.flip=unset", "arm.flip=0")),
        ({"settings": {"arch_code": "b"}, "card": {"code_digest": "b"}}, ("tabswift,r1", "tabswift,r2")),
    ],
)
def test_the_difference_that_was_asked_for_is_no_mismatch(simulate, change, names):
    assert not paired_comparison(simulate({"x": model(), "y": model(recipe="r2", **change)}), *names).mismatches


def test_every_term_of_a_name_must_hold(simulate):
    both = {f"{arm}-{arch}": model(arm, arch=arch) for arm in ("hard", "gist") for arch in ("tabicl", "tabswift")}
    results = pd.concat([simulate(both), simulate({"h": model("hard"), "g": model()}, suite="tabswift alone")])
    contests = Study(results, ["tabicl,hard", "tabicl,gist"]).contests
    assert [contest.pair.methods for contest in contests] == [["hard-tabicl", "gist-tabicl"]]
    with pytest.raises(ValueError, match="no arm or method 'tabickle,gist'"):
        Study(results, ["hard", "tabickle,gist"])


def test_fine_tuned_models_are_not_strung_into_one_curve(simulate):
    runs = milestones("h", arm=None, recipe=None) | milestones("g", arm=None, recipe=None, speed=2)
    assert Study(simulate(runs, n_datasets=2, n_folds=1), ["h0-800", "g0-800"]).contests[0].curves is None


@pytest.mark.parametrize("task", ["classification", 363613])
def test_another_program_s_task_column_is_not_taken_for_a_digest(simulate, task):
    results = simulate({"a": {}, "b": {"shift": -0.3, "task": task}})
    result = paired_comparison(results, "a", "b")
    assert (result.outcome, result.n_datasets, result.unverified) == ("better", 12, ("b",))
    assert paired_comparison(results.assign(task=task), "a", "b").unverified == ("a", "b")


def test_a_report_says_why_runs_are_not_pooled_and_not_that_they_were_left_out(simulate):
    edited = {f"m{seed}": model("mine", train_seed=seed, training={"arm_code": str(seed)}) for seed in range(2)}
    notes = build_report(Study(simulate(seeds("h", 3, arm="hard") | edited), ["hard", "mine"]), ["paired"]).notes
    assert "m0, m1 are not pooled as seeds: their arms' sources differ." in notes
    assert [note.rpartition(": ")[2] for note in notes if note.startswith("Not compared")] == ["h2."]


def test_two_names_for_the_same_models_are_refused(simulate):
    own = {"arch": "net", "card": {"code": "net.py:Net"}}
    results = simulate({"x": model(**own), "y": model(recipe="r2", **own)})
    with pytest.raises(ValueError, match="both stand for x, y"):
        Study(results, ["arch=A/net.py:Net", "arch=B/net.py:Net"])


def test_weights_that_were_scored_with_other_code_are_named(simulate, caplog):
    def scored_with(code):
        about = {"card": {"code_digest": "trained"}, "inference": {"network_code": code}}
        return simulate({"h": model("hard", **about), "g": model(**about)})

    note = "Scored with other code for the network than trained it: g, h."
    assert note not in Study(scored_with("trained")).notes
    assert note in Study(scored_with("edited")).notes
    paired_comparison(scored_with("edited"), "hard", "gist")
    assert note in caplog.text
