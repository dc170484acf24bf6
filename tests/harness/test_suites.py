import hashlib
import json
import os
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gistbench import load_results
from gistbench._downloads import root_cause
from gistbench.harness.data.non_iid import NonIidHandling
from gistbench.harness.data.sources import Source, read_stored
from gistbench.harness.data.suites import beyondarena, talent
from gistbench.harness.data.suites.catalogue import SUITES
from gistbench.harness.data.suites.tabarena import TASKS

CONTAINERS = Path(__file__).parent / "fixtures" / "containers"


def test_the_suites_have_the_papers_sizes():
    sizes = {name: (len(suite.official_splits), sum(suite.official_splits.values())) for name, suite in SUITES.items()}
    assert sizes == {
        "starter": (15, 75),
        "screen": (118, 590),
        "probes": (518, 518),
        "synthetic": (240, 2400),
        "tabarena": (38, 594),
        "talent": (200, 1000),
        "beyondarena": (21, 92),
    }


def test_the_task_tables_are_those_in_the_tabarena_package():
    try:
        package = metadata.distribution("tabarena").locate_file("tabarena")
    except metadata.PackageNotFoundError:
        pytest.skip("tabarena is not installed")
    tables = package / "benchmark/task/metadata/sources/data"
    iid = pd.read_csv(tables / "TabArena-v0.1_tasks_metadata.csv").groupby("dataset_name")
    assert {
        name: (int(rows["task_id_str"].iloc[0]), len(rows), rows["target_name"].iloc[0]) for name, rows in iid
    } == TASKS
    core = pd.read_csv(package / "contexts/beyondarena/data/BeyondArena_core_tasks.csv")["dataset"].value_counts()
    beyond = pd.read_csv(tables / "BeyondArena_tasks_metadata.csv").query("task_type != 'random'")
    theirs = {row.dataset_name: (row.data_foundry_uri, core[row.tabarena_task_name]) for row in beyond.itertuples()}
    ours = {name: (f"{beyondarena._home(name)}/{uuid}", n) for name, (uuid, n) in beyondarena.CONTAINERS.items()}
    assert ours == theirs


def test_a_fetched_tabarena_folder_is_the_same_data(cli, shared_data):
    names = ["anneal", "Marketing_Campaign"]
    assert cli("fetch", "tabarena", "--from", shared_data / "tabarena", "--datasets", ",".join(names))[0] == 0
    for name in names:
        local, stored = (
            Source(SUITES["tabarena"], shared_data / "tabarena", names).load(name),
            read_stored("tabarena", name),
        )
        assert local.digest == stored.digest
        assert [split.digest for split in local.splits] == [split.digest for split in stored.splits]
        assert len(stored.splits) == 30


@pytest.fixture
def talent_folder():
    """`wine` in TALENT's layout: 60, 15 and 25 rows, with pickled strings."""
    folder, rng = Path("talent/data/wine"), np.random.default_rng(0)
    folder.mkdir(parents=True)
    for part, n in zip(talent.PARTITIONS, (60, 15, 25), strict=True):
        numbers = rng.normal(size=(n, 2))
        np.save(folder / f"N_{part}.npy", numbers)
        np.save(folder / f"C_{part}.npy", rng.choice(np.array(["a", "b", np.nan], object), (n, 1)))
        np.save(folder / f"y_{part}.npy", np.where(numbers[:, 0] + rng.normal(size=n) > 0, "8", "10").astype(object))
    return folder


def test_talents_real_archive_is_merged_as_numpy_reads_it(shared_data):
    shutil.unpack_archive(archive := shared_data / "talent" / "talent-examples.zip", "unpacked")
    bank, mfeat = (Source(SUITES["talent"], archive).load(name) for name in ("bank", "mfeat-factors"))
    assert (bank.X.shape, mfeat.X.shape, len(mfeat.classes)) == ((45211, 16), (2000, 216), 10)
    strings = np.concatenate([np.load(f"unpacked/data/bank/C_{p}.npy", allow_pickle=True) for p in talent.PARTITIONS])
    np.testing.assert_array_equal(bank.X.iloc[:, 7:].to_numpy(object), strings)
    assert all(list(np.bincount(mfeat.y[split.test])) == [40] * 10 for split in mfeat.splits)
    assert Source(SUITES["talent"], Path("unpacked")).load("mfeat-factors").digest == mfeat.digest


def test_talent_runs_no_code_from_a_file(cli, talent_folder):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    np.save(talent_folder / "y_val.npy", np.array([MakesFolder()]))
    status, _, err = cli("fetch", "talent", "--from", "talent")
    assert (status, "only plain values" in err, Path("made").exists()) == (2, True, False)


def test_talent_searches_once_a_dataset_and_the_report_says_so(cli, talent_folder):
    cli("fetch", "talent", "--from", "talent")
    holdouts = read_stored("talent", "wine").search_splits
    assert list(holdouts[0].test) == list(range(60, 75))
    assert [sorted([*split.train, *split.test]) for split in holdouts] == [list(range(75))] * 3

    command = ("run", "talent", "--datasets", "wine", "--model", "lightgbm-tuned", "--trials", 3)
    assert "1 searches" in cli(*command, "--dry-run")[1]
    assert cli(*command, "--splits", 3, "--jobs", 2)[0] == 0
    assert "0 searches" in cli(*command, "--dry-run")[1]
    assert cli(*command)[0] == 0
    results = load_results()
    assert (list(results["tuning"]), results["settings"].nunique()) == (["per-dataset"] * 5, 1)
    assert "not nested" in cli("report", "--format", "markdown")[1]


@pytest.mark.parametrize("fault", ["refuse", "stall", "cut", "checksum"])
def test_talent_downloads_its_archive_whole_or_not_at_all(cli, server, talent_folder, monkeypatch, fault):
    content = Path(shutil.make_archive("archive", "zip", "talent")).read_bytes()
    path = f"/datasets/LAMDA-Tabular/TALENT/resolve/{talent.REVISION}/dataset-latest.zip"
    monkeypatch.setattr(talent, "SHA256", hashlib.sha256(content).hexdigest())
    server.files[path], server.faults[path] = content + b"!" * (fault == "checksum"), fault
    with monkeypatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 0.3 if fault == "stall" else 5)
        patch.setattr("time.sleep", lambda seconds: None)
        status, _, err = cli("fetch", "talent", "--datasets", "wine")
    cause = {"refuse": "503", "stall": "no answer", "cut": "complete message body", "checksum": "checksum"}[fault]
    assert (status, cause in err, "--from DIR" in err) == (2, True, True)
    assert not [file for file in Path("cache").rglob("*") if file.is_file()]
    server.files[path], server.faults = content, {}
    assert cli("fetch", "talent", "--datasets", "wine")[0] == 0
    assert read_stored("talent", "wine").X.shape == (100, 3)


def test_a_long_address_does_not_hide_why_a_download_failed():
    error = OSError(f"Response from http://127.0.0.1:80/{'long/' * 50}file.zip lacks a header.")
    assert root_cause(error) == "Response from http://127.0.0.1:80 lacks a header."


def molecules():
    """Twelve groups of four rows, with one label a group."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(48, 12)) * np.arange(1, 13)).round(2).add_prefix("f")
    table["kind"] = pd.Categorical(rng.choice([3, 5, 9], 48))
    table["visit"] = rng.permutation(48)
    table["molecule"] = pd.Categorical([f"m{row // 4}" for row in range(48)])
    table["class"] = pd.Categorical(np.arange(48) // 4 % 2)
    return table


def save_containers(root):
    """`fixtures/containers` is what this wrote."""
    from data_foundry.curation_container import CuratedContainer
    from data_foundry.schema import DatasetMetadata, PredictiveMLSplitsMetadata, PredictiveMLTaskMetadata

    rows = np.arange(48)
    folds = {k: (rows[rows // 8 % 2 != k].tolist(), rows[rows // 8 % 2 == k].tolist()) for k in (0, 1)}
    sales = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=48), "price": rows % 5, "class": rows % 2})
    grouped = {"group_on": "molecule", "group_labels": "per_group", "group_time_on": "visit"}
    for name, table, task, splits in (
        ("musk", molecules(), grouped, {r: folds if r != 10 else {0: folds[1], 1: folds[0]} for r in range(11)}),
        (
            "kick",
            sales,
            {"time_on": "day"},
            {r: {0: (list(range(40 - 8 * r)), list(range(40 - 8 * r, 48 - 8 * r)))} for r in range(4)},
        ),
    ):
        about = DatasetMetadata(
            name, "2024", "education", "OpenML", "none", "Made up.", "none", "none", "CC0", [], None
        )
        CuratedContainer(
            dataset=table.astype({"class": "category"}),
            dataset_metadata=about,
            task_metadata=PredictiveMLTaskMetadata("class", "binary_classification", "roc_auc", **task),
            experiment_metadata=PredictiveMLSplitsMetadata("Made up.", splits),
        ).save(root)


@pytest.mark.parametrize("fresh", [False, True])
def test_beyondarena_reads_what_data_foundry_saves(cli, fresh):
    if fresh:
        pytest.importorskip("data_foundry")
        save_containers("containers")
    status, _, err = cli("fetch", "beyondarena", "--from", "containers" if fresh else CONTAINERS)
    assert (status, "not the paper's version" in err) == (0, True)
    musk, kick = read_stored("beyondarena", "musk"), read_stored("beyondarena", "kick")
    assert [split.test[0] for split in musk.splits] == [0, 8] * 9 + [0]
    assert [split.test[0] for split in kick.splits] == [40, 32, 24]
    assert list(musk.X["kind"].cat.categories) == ["3", "5", "9"]
    for table in musk.tables(0):
        assert ("molecule" in table, table.shape[1]) == (False, 14 + 50)
    assert list(musk.tables(0)[0])[:14] != list(musk.tables(1)[0])[:14]
    assert cli("run", "beyondarena", "--datasets", "musk,kick", "--splits", 2, "--model", "own.py:linear")[0] == 0
    assert list(load_results()["regime"]) == ["temporal"] * 2 + ["grouped"] * 2


def test_beyondarena_downloads_the_papers_revision_over_a_broken_connection(cli, server):
    home = f"/datasets/TabArena/BeyondArena/resolve/{beyondarena.REVISION}/kick/{beyondarena.CONTAINERS['kick'][0]}"
    server.files = {f"{home}/{file.name}": file.read_bytes() for file in CONTAINERS.glob("kick/*/*")}
    server.faults[beyondarena.TABLE] = "cut once"
    assert cli("fetch", "beyondarena", "--datasets", "kick")[0] == 0
    assert server.requests.count(f"{home}/{beyondarena.TABLE}") == 3  # its size, half of it, and all of it
    assert read_stored("beyondarena", "kick").X["day"][47] == pd.Timestamp("2024-02-17")


def test_a_folder_with_words_for_numbers_is_named(cli):
    Path("words/wine").mkdir(parents=True)
    for part in talent.PARTITIONS:
        np.save(f"words/wine/y_{part}.npy", np.arange(10) % 2)
        np.save(f"words/wine/N_{part}.npy", np.full((10, 1), "many"))
    status, _, err = cli("fetch", "talent", "--from", "words")
    assert (status, "files of wine cannot be read" in err) == (2, True)


def test_a_damaged_container_is_named(cli):
    shutil.copytree(CONTAINERS, "containers")
    next(Path("containers").glob(f"kick/*/{beyondarena.SPLITS}")).write_text(json.dumps({}))
    status, _, err = cli("fetch", "beyondarena", "--from", "containers")
    assert (status, "description of kick" in err) == (2, True)


@pytest.mark.parametrize("times", ["D", "7h"])
def test_dates_are_expanded_as_skrub_does(times):
    skrub = pytest.importorskip("skrub")
    table = pd.DataFrame({"day": pd.date_range("2023-12-20", periods=60, freq=times)})
    theirs = skrub.DatetimeEncoder(add_weekday=True, periodic_encoding="circular").fit_transform(table["day"])
    np.testing.assert_allclose(NonIidHandling().apply(table, table, 0)[1], theirs, rtol=1e-6, atol=1e-6)


def test_groups_are_summarised_as_tabarena_does():
    pytest.importorskip("autogluon.features")
    from tabarena.benchmark.preprocessing.group_feature_generators import GroupAggregationFeatureGenerator

    table = molecules().drop(columns="class")
    train, test = table[:32], table[32:].reset_index(drop=True)
    generator = GroupAggregationFeatureGenerator(group_col="molecule", group_time_on="visit", verbosity=0)
    generator.fit_transform(train, pd.Series(np.zeros(32)))
    theirs = generator.transform(test)
    ours = NonIidHandling(("molecule",), True, "visit").apply(train, test, 3)[1]
    ours.columns = ours.columns.str.replace(" ", "_")
    assert sorted(ours) == sorted(theirs)
    np.testing.assert_allclose(ours[theirs.columns].to_numpy(float), theirs.to_numpy(float))
    np.random.default_rng(seed=3).shuffle(order := list(train))
    assert list(ours)[:14] == [name for name in order if name != "molecule"]
