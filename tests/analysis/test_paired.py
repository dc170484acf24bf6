import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from analysis.report.study import Study
from analysis.stats.paired import paired_comparison

NAN = float("nan")


def test_wins_compare_dataset_means_and_ties_stay_in_the_denominator(frame):
    errors = {
        # b loses two splits of three on "win", yet has the lower mean.
        "a": {"win": [0.1, 0.1, 0.5], "loss": [0.2], "tie": [0.1, 0.3], "within": [0.2], "beyond": [0.2]},
        "b": {
            "win": [0.2, 0.2, 0.2],
            "loss": [0.3],
            "tie": [0.3, 0.1],
            "within": [0.2 - 5e-13],
            "beyond": [0.2 - 1e-11],
        },
    }
    result = paired_comparison(frame(errors), "a", "b")
    assert (result.wins, result.losses, result.ties, result.win_rate) == (2, 1, 2, 0.4)
    assert result.win_rate_interval == pytest.approx(tuple(stats.binomtest(2, 5).proportion_ci(method="wilson")))


def test_the_effect_is_a_t_test_on_floored_log_ratios(frame):
    a, b = [0.2, 0.1, 0.3, 0.004, 0.0], [0.1, 0.08, 0.31, 0.0, 0.0]
    errors = {name: {f"d{at}": [error] for at, error in enumerate(side)} for name, side in {"a": a, "b": b}.items()}
    result = paired_comparison(frame(errors), "a", "b")
    ratios = np.log([0.5, 0.8, 0.31 / 0.3, 0.001 / 0.004, 1])
    reference = stats.ttest_1samp(ratios, 0)
    assert result.change == pytest.approx(np.exp(ratios.mean()) - 1)
    assert result.p_value == pytest.approx(reference.pvalue)
    assert result.change_interval == pytest.approx(np.expm1(reference.confidence_interval()))
    assert result.verdict.startswith("No detectable difference between b and a")


def test_a_pair_keeps_datasets_that_a_third_method_lacks(frame):
    errors = {"a": {"x": [0.2], "y": [0.2]}, "b": {"x": [0.1], "y": [0.1]}, "c": {"x": [0.1]}}
    assert paired_comparison(frame(errors), "a", "b").wins == 2


@settings(max_examples=8)
@given(seed=st.integers(0, 2**16), n_datasets=st.integers(1, 6), shift=st.floats(-0.2, 0.2))
def test_swapping_the_sides_mirrors_the_result(simulate, seed, n_datasets, shift):
    results = simulate({"a": {}, "b": {"shift": shift}}, n_datasets, seed=seed)
    forward, backward = paired_comparison(results, "a", "b"), paired_comparison(results, "b", "a")
    assert (forward.wins, forward.losses) == (backward.losses, backward.wins)
    assert (1 + forward.change) * (1 + backward.change) == pytest.approx(1)
    assert forward.p_value == pytest.approx(backward.p_value)
    low, high = forward.change_interval
    assert forward.outcome == ("better" if high < 0 else "worse" if low > 0 else "no detectable difference")


def test_identical_methods_show_no_difference(frame):
    result = paired_comparison(frame({name: {"x": [0.1], "y": [0.2]} for name in "ab"}), "a", "b")
    assert (result.ties, result.p_value, result.outcome) == (2, 1, "no detectable difference")


@pytest.mark.parametrize(("columns", "overlap"), [({}, 1 / 2), ({"n_rows": 500, "n_test": 100}, 1 / 4)])
def test_one_dataset_gets_nadeau_and_bengio_s_interval_from_its_folds(frame, columns, overlap):
    # Against a constant, the log ratio's error is that of b's mean over the mean: sd 0.02 / 0.1.
    result = paired_comparison(frame({"a": {"x": [0.2] * 3}, "b": {"x": [0.08, 0.1, 0.12]}}, **columns), "a", "b")
    margin = stats.t.ppf(0.975, 2) * 0.2 * np.sqrt(1 / 3 + overlap)
    assert result.change_interval == pytest.approx(0.5 * np.exp([-margin, margin]) - 1)
    assert "3 splits of one dataset" in result.verdict


@pytest.mark.parametrize(("b", "why"), [([0.1], "needs at least two splits"), ([NAN], "b failed 1 split and a none")])
def test_too_little_evidence_gives_no_verdict(frame, b, why):
    result = paired_comparison(frame({"a": {"x": [0.2]}, "b": {"x": b}}), "a", "b")
    assert result.outcome == "no verdict"
    assert why in result.verdict


@pytest.mark.parametrize(
    ("crasher", "n_crashes", "outcome"),
    [("b", 0, "better"), ("b", 1, "better"), ("b", 6, "no verdict"), ("a", 6, "better")],
)
def test_crashing_flatters_nobody(simulate, crasher, n_crashes, outcome):
    results = simulate({"a": {}, "b": {"shift": -0.1}}, n_datasets=16)
    crashed = (results["method"] == crasher) & (results["dataset"] < f"table-{n_crashes:02}") & (results["fold"] == 0)
    results.loc[crashed, "metric_error"] = NAN
    result = paired_comparison(results, "a", "b")
    assert (result.outcome, result.n_datasets, len(result.left_out)) == (outcome, 16 - n_crashes, n_crashes)
    assert result.failed_splits == ((n_crashes, 0) if crasher == "a" else (0, n_crashes))
    assert ("failed" in result.verdict) == bool(n_crashes)
    assert paired_comparison(results, "b", "a").outcome == {"better": "worse"}.get(outcome, outcome)


def test_one_seed_speaks_of_checkpoints_and_a_lucky_seed_does_not_decide(simulate):
    runs = {f"h{seed}": {"arm": "hard", "train_seed": seed} for seed in range(3)}
    runs |= {
        f"g{seed}": {"arm": "gist", "train_seed": seed, "shift": shift}
        for seed, shift in enumerate([-0.15, 0.03, -0.03])
    }
    results = simulate(runs, n_datasets=30)
    lucky, method = paired_comparison(results, "h0", "g0"), paired_comparison(results, "hard", "gist")
    assert (lucky.outcome, lucky.p_value < 0.001) == ("one seed cannot tell", True)
    assert (method.outcome, method.n_seeds) == ("no detectable difference", 3)
    assert method.change == pytest.approx(np.expm1(-0.05), abs=0.01)
    assert "3 training seeds" in method.verdict


def test_arms_are_known_by_their_columns_and_not_by_their_labels(simulate):
    results = simulate({"gist-x": {"arm": "hard"}, "hard-x": {"arm": "gist", "shift": -0.1}})
    result = paired_comparison(results, "hard", "gist")
    assert (result.a, result.b, result.wins) == ("gist-x", "hard-x", 12)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"recipe": "r2"}, "recipes (r1 and r2) differ"),
        ({"train_seed": 1}, "seeds differ"),
        ({"stage": 2}, "stages differ"),
    ],
)
def test_an_unmatched_pair_is_warned_of(simulate, caplog, change, warning):
    paired_comparison(simulate({"h": {"arm": "hard"}, "g": {"arm": "gist"}}), "hard", "gist")
    assert not caplog.messages
    paired_comparison(simulate({"h": {"arm": "hard"}, "g": {"arm": "gist", **change}}), "hard", "gist")
    assert warning in caplog.text


def test_a_seed_without_a_partner_is_named(simulate, caplog):
    results = simulate(
        {"h0": {"arm": "hard"}, "h1": {"arm": "hard", "train_seed": 1}, "g1": {"arm": "gist", "train_seed": 1}}
    )
    assert paired_comparison(results, "hard", "gist").a == "h1"
    assert "same training seed: h0" in caplog.text


def test_names_that_make_no_single_pair_are_refused(simulate, trio):
    with pytest.raises(ValueError, match=r"no arm or method 'soft'. They have: gist, gist-t, hard, hard-t, lightgbm"):
        paired_comparison(trio, "hard", "soft")
    with pytest.raises(ValueError, match="with itself"):
        paired_comparison(trio, "hard", "hard")
    with pytest.raises(ValueError, match="make 2 pairs"):
        paired_comparison(pd.concat([trio, simulate({"g": {"arm": "gist", "beta": 0.3}})]), "hard", "gist")
    with pytest.raises(ValueError, match="g, gist-t share an arm"):
        paired_comparison(pd.concat([trio, simulate({"g": {"arm": "gist"}})]), "hard", "gist")


def test_a_lead_must_survive_its_failures_at_the_corrected_level(frame):
    def errors(*values):
        return {f"d{at}": [value] for at, value in enumerate(values)}

    # Seven equal wins and one forfeit as large give t = 3 and p = 0.02, which three pairs make 0.06.
    same = errors(*[0.2] * 8)
    results = frame({"a": same, "b": errors(*[0.1] * 7, NAN), "c": same, "d": same})
    assert paired_comparison(results, "a", "b").outcome == "better"
    assert Study(results, ["a", "b", "c", "d"]).contests[0].result.outcome == "no verdict"
