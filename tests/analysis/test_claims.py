"""A verdict claims no more than its evidence holds."""

import json

import numpy as np
import pytest
from scipy import stats

from analysis.report.study import Study
from analysis.stats.paired import paired_comparison

HARD, GIST = {"arm": "hard"}, {"arm": "gist", "shift": -0.2}
LUCKY = {"arm": "hard", "shift": -0.2}


def blend(*weights, **columns):
    settings = {"kind": "blend", "parts": [{"weights": each} for each in weights]}
    return {"arch": "petrel+swiftlet", "provenance": json.dumps({"settings": settings}), **columns}


@pytest.mark.parametrize(
    ("runs", "names"),
    [
        ({"a": HARD, "b": GIST}, ("hard", "gist")),
        ({"a": HARD, "b": GIST}, ("a", "b")),
        ({"a": HARD, "b": GIST | {"shift": 0}}, ("hard", "gist")),
        ({"a": HARD, "b": LUCKY | {"train_seed": 1}}, ("a", "b")),
        ({"a": HARD, "b": LUCKY | {"recipe": "r2"}}, ("r1", "r2")),
        ({"a": HARD, "b": LUCKY | {"arch": "tabicl"}}, ("arch=tabswift", "arch=tabicl")),
        ({"a": HARD, "b": GIST, "c": GIST | {"train_seed": 1}}, ("a", "gist")),
        ({"a": blend("h1", "h2"), "b": blend("g1", "g2", shift=-0.2)}, ("a", "b")),
    ],
    ids=["arms", "labels", "no gap", "seeds", "recipes", "networks", "one against several", "blends"],
)
def test_one_seed_cannot_tell_two_ways_of_training_apart(simulate, runs, names):
    result = paired_comparison(simulate(runs), *names)
    assert result.outcome == "one seed cannot tell"
    assert result.verdict.startswith("One training seed cannot tell")
    assert f"{abs(result.change):.1%}" in result.verdict
    assert "four times in five" not in result.verdict


@pytest.mark.parametrize("other", [{"shift": -0.2}, GIST | {"arch": "tabicl"}, LUCKY], ids=["baseline", "net", "run"])
def test_other_checkpoints_still_get_a_verdict(simulate, other):
    result = paired_comparison(simulate({"a": HARD, "b": other}), "a", "b")
    assert (result.outcome, "these checkpoints only" in result.verdict) == ("better", True)


def test_the_same_weights_scored_in_two_ways_get_a_verdict(simulate):
    results = simulate({"a": blend("g1", "g2"), "b": blend("g1", "g2", shift=-0.2)})
    assert paired_comparison(results, "a", "b").outcome == "better"


@pytest.mark.parametrize("n_pairs", [3, 5])
def test_each_interval_of_a_family_takes_an_equal_share_of_the_risk(simulate, n_pairs):
    """So they hold jointly by the union bound, whatever their dependence."""
    methods = {f"m{n}": {"shift": 0.01 * n} for n in range(n_pairs + 1)}
    results = simulate(methods, n_folds=1)
    logs = np.log(results.pivot(index="dataset", columns="method", values="metric_error"))
    for contest in Study(results, list(methods)).contests:
        test = stats.ttest_rel(logs[contest.result.b], logs["m0"])
        assert np.log1p(contest.result.change_interval) == pytest.approx(test.confidence_interval(1 - 0.05 / n_pairs))
        assert contest.result.p_value == pytest.approx(min(n_pairs * test.pvalue, 1))
