"""The suite `probes`: it is fixed, each dose changes what it says and nothing else, and known weaknesses show."""

import io
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import kurtosis

from gistbench._probes import PROBES, dataset_name
from gistbench.experiment.conduct import _find_suites
from gistbench.harness.data.records import digest_of
from gistbench.harness.data.suites.probes.planted import PLANTS
from gistbench.harness.data.suites.probes.sample import Draws
from gistbench.harness.data.suites.probes.suite import PROBING, TABLES

each_table = pytest.mark.parametrize("table", ["cells", "pen_digits", "bike_rentals"])


def dosed(table, probe, step=-1):
    return PROBING.obtain(dataset_name(table, probe, PROBES[probe].doses[step]))


def ends(table, probe):
    return dosed(table, probe, 0), dosed(table, probe)


def test_datasets_never_change_and_can_all_be_scored():
    """Stored results are keyed on them."""
    datasets = [PROBING.obtain(name) for name in PROBING.for_task("all").official_splits]
    for each in datasets:
        assert each.kind == PROBING.kind_of(each.name)
        if each.classes:
            (split,) = each.splits
            for rows in (split.train, split.test):
                assert np.bincount(each.y[rows], minlength=len(each.classes)).min() >= 2, each.name
    digests = [[each.digest, each.splits[0].digest] for each in datasets]
    assert len({digest for digest, _ in digests}) == len(datasets)
    assert digest_of(sorted(digests)) == "ff5be3e068f36224"


def test_each_real_probe_has_a_dozen_tables_and_shares_their_undosed_fit():
    for task, kind in (("classification", "classes"), ("regression", "quantity")):
        names = PROBING.for_task(task).official_splits
        assert len(TABLES[kind]) >= 12
        for probe in PROBES.keys() - PLANTS.keys():
            wanted = {dataset_name(table, probe, dose) for table in TABLES[kind] for dose in PROBES[probe].doses}
            assert (wanted <= names.keys()) == ((task, probe) != ("regression", "imbalance"))
        assert sum(name.startswith(TABLES[kind][0]) for name in names) == (31 if kind == "classes" else 28)


@each_table
@pytest.mark.parametrize(
    "probe", ["irrelevant columns", "redundant columns", "rotation", "heavy tails", "gaps", "many levels"]
)
def test_a_change_to_columns_keeps_rows_and_targets(table, probe):
    before, after = ends(table, probe)
    assert np.array_equal(before.y, after.y) and before.splits[0].digest == after.splits[0].digest


@each_table
@pytest.mark.parametrize("probe", ["irrelevant columns", "redundant columns"])
def test_added_columns_are_unrelated_or_copies(table, probe):
    before, after = ends(table, probe)
    n_real = before.X.shape[1]
    closeness = np.abs(np.corrcoef(after.X.T, before.X.T)[:-n_real, -n_real:]).max(axis=1)
    added = np.sort(closeness)[:-n_real]
    assert np.isclose(closeness, 1).sum() == n_real and len(added) == PROBES[probe].doses[-1]
    assert added.max() < 0.25 if probe == "irrelevant columns" else added.min() > 0.9


@each_table
def test_a_rotation_keeps_distances_and_mixes_columns(table):
    before, after = ends(table, "rotation")
    np.testing.assert_allclose(pdist(after.X), pdist(before.X), atol=1e-3)
    assert after.X.corrwith(before.X).abs().mean() < 0.4


@each_table
def test_heavy_tails_keep_the_order(table):
    before, after = ends(table, "heavy tails")
    pd.testing.assert_frame_equal(after.X.rank(), before.X.rank())
    assert (kurtosis(after.X) > kurtosis(before.X)).all()


@each_table
def test_gaps_grow_and_hide_nothing_else(table):
    none, some, most = (dosed(table, "gaps", step).X for step in (0, 1, 3))
    assert [each.isna().mean().mean() for each in (none, some, most)] == pytest.approx([0, 0.1, 0.5], abs=0.03)
    assert most.isna()[some.isna()].all(axis=None)
    pd.testing.assert_frame_equal(most.fillna(none), none)


@each_table
def test_levels_are_ranges_in_no_order(table):
    before, after = ends(table, "many levels")
    assert (after.X.dtypes == "category").all() and 30 < after.X.nunique().max() <= 40
    ranges = before.X["x0"].groupby(after.X["x0"], observed=True).agg(["min", "max"]).sort_values("min")
    assert (ranges["min"].to_numpy()[1:] > ranges["max"].to_numpy()[:-1]).all()
    assert not ranges.index.astype(int).is_monotonic_increasing


@each_table
def test_label_noise_is_in_the_training_rows_alone(table):
    before, after = ends(table, "label noise")
    changed = before.y != after.y
    assert before.X.equals(after.X) and sorted(before.y) == sorted(after.y)
    assert 0.15 < changed[before.splits[0].train].mean() <= 0.5 and not changed[before.splits[0].test].any()


def test_imbalance_changes_the_odds_and_not_the_size():
    before, after = ends("cells", "imbalance")
    for part in ("train", "test"):
        counts = [np.sort(np.bincount(each.y[getattr(each.splits[0], part)])) for each in (before, after)]
        assert counts[0].sum() == counts[1].sum()
        assert (counts[0][0] / counts[0][1]) / (counts[1][0] / counts[1][1]) == pytest.approx(8, rel=0.12)


@each_table
def test_repeated_and_fewer_rows_come_from_the_same_context(table):
    plain, repeated, short = (
        dosed(table, "short context", 0),
        dosed(table, "repeated rows"),
        dosed(table, "short context"),
    )
    rows = [Counter(each.tables(0)[0].itertuples(index=False)) for each in (plain, repeated, short)]
    assert rows[1] == {row: 4 * count for row, count in rows[0].items()}
    assert rows[2] <= rows[0] and rows[2].total() == 25
    assert all(each.tables(0)[1].equals(plain.tables(0)[1]) for each in (repeated, short))


def test_planted_rules_are_what_their_doses_say():
    draws = Draws("test")
    for order in PROBES["interactions"].doses:
        X, signal = PLANTS["interactions"].rule(order, draws)
        assert sum(abs(np.corrcoef(column, signal)[0, 1]) > 0.15 for column in X.T) == (order == 1)
        subsets = np.indices([2] * X.shape[1]).reshape(X.shape[1], -1).T.astype(bool)
        assert [used.sum() for used in subsets if np.mean(np.sign(X[:, used]).prod(axis=1) == signal) > 0.95] == [order]
    for count in PROBES["sharp thresholds"].doses:
        X, signal = PLANTS["sharp thresholds"].rule(count, draws)
        assert min(np.count_nonzero(np.diff(signal[np.argsort(column)])) for column in X.T) == count
    short, long = ends("waves_classes_0", "long context")
    assert len(long.splits[0].train) == 20_000 and long.tables(0)[1].equals(short.tables(0)[1])


def test_an_experiment_on_probes_alone_is_judged_on_screen():
    assert [suite.name for suite in _find_suites(["probes"], "regression")] == ["screen", "probes"]


def test_neighbours_suffer_from_irrelevant_columns_and_trees_from_a_rotation(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "classic.py").write_text(
        "from sklearn.ensemble import RandomForestClassifier\n"
        "from sklearn.neighbors import KNeighborsClassifier\n"
        "def neighbours(): return KNeighborsClassifier(15)\n"
        "def forest(): return RandomForestClassifier(20, random_state=0)\n"
    )
    probes = ("irrelevant columns", "rotation")
    names = [
        dataset_name(table, each, dose) for table in TABLES["classes"] for each in probes for dose in PROBES[each].doses
    ]
    models = ["--model", "classic.py:neighbours", "--model", "classic.py:forest"]
    status, out, _ = cli("run", "probes", "--datasets", ",".join(names), *models)
    assert status == 0 and out.startswith("Loss at the full dose")
    found = pd.read_csv(io.StringIO(cli("report", "--compare", "forest", "neighbours", "--format", "csv")[1]))
    assert found["sentence"].str.partition(" than ")[0].tolist() == [
        "neighbours suffers more from irrelevant columns",
        "forest suffers more from rotation",
    ]
    # As if all the other probes were in the family.
    assert (found["p_value"] * len(PROBES) / len(probes) < 0.05).all()
