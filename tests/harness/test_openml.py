"""The real `openml` client, against a server on loopback."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gistbench import _downloads, load_results
from gistbench.harness.data.sources import read_stored
from gistbench.harness.data.suites.tabarena import TASKS

API = "/api/v1/xml"
REGRESSION = (2, "Supervised Regression")
TABLE = pd.DataFrame(
    {
        "size": np.random.default_rng(0).normal(size=36),
        "colour": pd.Categorical(["red", "blue", None] * 12, categories=["red", "blue"]),
        "class": pd.Categorical(["no", "yes"] * 18),
    }
)


def xml(tag, content):
    def element(name, value):
        if isinstance(value, list):
            return "".join(element(name, each) for each in value)
        inner = "".join(element(*item) for item in value.items()) if isinstance(value, dict) else value
        return f"<oml:{name}>{inner}</oml:{name.split()[0]}>"

    return element(f'{tag} xmlns:oml="http://openml.org/openml"', content).encode()


def rows_tested(repeat, fold):
    return [row for row in range(36) if (row // 2 + repeat) % 3 == fold]


def publish_task(server, number, name, repeats=2, kind=(1, "Supervised Classification"), **about):
    target = "size" if kind == REGRESSION else "class"
    procedure = {
        "id": 1,
        "type": "crossvalidation",
        "data_splits_url": f"{server.url}/splits/{number}",
        'parameter name="number_repeats"': repeats,
        'parameter name="number_folds"': 3,
    }
    task = {
        "task_id": number,
        "task_type_id": kind[0],
        "task_type": kind[1],
        'input name="source_data"': {"data_set": {"data_set_id": number, "target_feature": target}},
        'input name="estimation_procedure"': {"estimation_procedure": procedure},
    }
    description = {
        "id": number,
        "name": name,
        "version": 1,
        "format": "arff",
        "url": f"{server.url}/bucket/{number}.arff",
    }
    description["parquet_url"] = f"{server.url}/bucket/dataset_{number}.pq"
    features = [
        {"index": 0, "name": "size", "data_type": "numeric"},
        {"index": 1, "name": "colour", "data_type": "nominal", "nominal_value": ["red", "blue"]},
        {"index": 2, "name": "class", "data_type": "nominal", "nominal_value": ["no", "yes"]},
    ]
    splits = "@relation s\n@attribute type {TRAIN,TEST}\n"
    splits += "".join(f"@attribute {name} numeric\n" for name in ("rowid", "repeat", "fold")) + "@data\n"
    for repeat, fold, row in np.ndindex(repeats, 3, 36):
        splits += f"{'TEST' if row in rows_tested(repeat, fold) else 'TRAIN'},{row},{repeat},{fold}\n"
    server.files |= {
        f"{API}/task/{number}": xml("task", task),
        f"{API}/data/{number}": xml("data_set_description", description | about),
        f"{API}/data/features/{number}": xml("data_features", {"feature": features}),
        f"/bucket/dataset_{number}.pq": TABLE.to_parquet(),
        f"/splits/{number}": splits.encode(),
    }


def publish_suite(server, number, tasks):
    about = dict.fromkeys(["name", "description", "status", "creation_date"], "x") | {"id": number, "creator": 1}
    members = {"main_entity_type": "task", "data": {"data_id": tasks}, "tasks": {"task_id": tasks}}
    server.files[f"{API}/study/{number}"] = xml("study", about | members)


@pytest.fixture
def openml(server, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENML_CACHE_DIR", str(tmp_path / "openml"))
    client = pytest.importorskip("openml")
    monkeypatch.setattr(client.config, "server", server.url + API)
    server.not_found = (412, xml("error", {"code": 151, "message": "Unknown"}))
    return server


def test_tabarena_uses_its_first_repeats_and_then_needs_no_network(cli, openml):
    publish_task(openml, TASKS["churn"].openml_id, "churn", repeats=10)
    assert cli("fetch", "tabarena", "--datasets", "churn")[0] == 0
    stored = read_stored("tabarena", "churn")
    assert [list(split.test) for split in stored.splits] == [rows_tested(*divmod(n, 3)) for n in range(9)]
    assert list(stored.X["size"]) == list(TABLE["size"])
    assert list(stored.X["colour"].cat.codes[:3]) == [0, 1, -1]
    openml.requests.clear()
    assert cli("run", "tabarena", "--datasets", "churn", "--model", "own.py:linear")[0] == 0
    assert (len(load_results()), openml.requests) == (9, [])


def test_any_task_or_suite_runs_by_its_number(cli, openml):
    publish_task(openml, 7, "one")
    publish_task(openml, 8, "one", repeats=1)
    publish_task(openml, 9, "prices", kind=REGRESSION)
    publish_suite(openml, 50, [7, 8, 9])
    assert cli("run", "openml:7", "--model", "own.py:linear")[0] == 0
    assert "Left out the 1 tasks" in cli("run", "openml:50", "--model", "own.py:linear")[2]
    counts = load_results().groupby(["suite", "dataset"]).size().to_dict()
    assert counts == {("openml:7", "one"): 6, ("openml:50", "one"): 6, ("openml:50", "one-8"): 3}
    openml.requests.clear()
    assert cli("run", "openml:50", "--model", "own.py:linear")[0] == 0
    assert not openml.requests


def test_a_number_that_means_two_things_or_nothing_is_refused(cli, openml):
    publish_task(openml, 7, "one")
    publish_task(openml, 8, "two")
    publish_suite(openml, 7, [7, 8])
    assert "openml:t/7 or openml:s/7" in cli("fetch", "openml:7")[2]
    assert "1 of 1 datasets" in cli("fetch", "openml:t/7")[2]
    assert "2 of 2 datasets" in cli("fetch", "openml:s/7")[2]
    status, _, err = cli("fetch", "openml:99")
    assert (status, "no classification task" in err) == (2, True)


@pytest.mark.parametrize(
    ("part", "fault"),
    [("/task/", "refuse"), ("/task/", "stall"), ("/bucket/", "stall"), (".pq", "cut"), ("/splits/", "cut")],
)
def test_a_failed_download_says_what_to_do_and_leaves_the_store_intact(cli, openml, monkeypatch, part, fault):
    for name in ("churn", "heloc"):
        publish_task(openml, TASKS[name].openml_id, name, repeats=3)
    cli("fetch", "tabarena", "--datasets", "churn")
    openml.faults[part] = fault
    with monkeypatch.context() as patch:
        patch.setattr(_downloads, "SILENCE_LIMIT_S", 0.2 if fault == "stall" else 30)
        status, _, err = cli("fetch", "tabarena", "--datasets", "heloc")
    assert status == 2
    assert all(words in err for words in ("Could not download heloc", "--data DIR", "--from DIR"))
    assert len(err.splitlines()) == 3
    assert "No such file" not in err
    assert fault != "stall" or "no answer in time" in err
    assert [folder.name for folder in Path("cache/datasets/tabarena").iterdir()] == ["churn"]
    openml.faults.clear()
    assert "2 of 38 datasets" in cli("fetch", "tabarena", "--datasets", "churn,heloc")[2]


@pytest.mark.parametrize("part", ["/task/", "/splits/", "/bucket/"])
def test_a_server_that_is_silent_once_is_asked_again(cli, openml, monkeypatch, part):
    import openml as client

    before = client.config.get_config_as_dict()
    publish_task(openml, 7, "one")
    openml.faults[part] = "stall once"
    monkeypatch.setattr(_downloads, "SILENCE_LIMIT_S", 0.4)
    assert cli("fetch", "openml:t/7")[0] == 0
    assert list(read_stored("openml:t/7", "one").X["size"]) == list(TABLE["size"])
    assert client.config.get_config_as_dict() == before


def test_a_damaged_copy_is_noticed_and_fetched_again(cli, openml):
    publish_task(openml, 7, "one")
    cli("fetch", "openml:7")
    digest = read_stored("openml:7", "one").digest
    next(Path("cache").rglob("features-*")).write_bytes(b"rot")
    status, _, err = cli("run", "openml:7", "--model", "own.py:linear")
    assert (status, "`gistbench fetch openml:7` replaces it" in err) == (2, True)
    assert cli("fetch", "openml:7")[0] == 0
    assert read_stored("openml:7", "one").digest == digest


def test_regression_tasks_are_looked_up_when_asked_for_and_leave_the_others_as_they_were(cli, openml):
    publish_task(openml, 7, "one", kind=REGRESSION)
    publish_task(openml, 8, "one")
    publish_suite(openml, 50, [7, 8])
    status, _, err = cli("fetch", "openml:7")
    assert (status, "--task all" in err) == (2, True)
    assert "1 of 1 datasets" in cli("fetch", "openml:50")[2]
    assert "2 of 2 datasets" in cli("fetch", "openml:50", "--task", "all")[2]
    assert read_stored("openml:50", "one").problem_type == "binary"
    assert list(read_stored("openml:50", "one-7").y) == list(TABLE["size"])
    openml.requests.clear()
    assert cli("run", "openml:50", "--task", "regression", "--splits", 1, "--model", "random-forest")[0] == 0
    assert (load_results()[["dataset", "problem_type"]].to_numpy().tolist(), openml.requests) == (
        [["one-7", "regression"]],
        [],
    )


@pytest.mark.parametrize(
    ("path", "code"), [("task/7", 107), ("study/7", 107), ("data/7", 107), ("data/features/7", 273), ("study/7", 105)]
)
def test_a_server_in_trouble_is_not_taken_to_lack_the_task_or_the_suite(cli, openml, path, code):
    publish_task(openml, 7, "one")
    publish_suite(openml, 7, [7])
    published = openml.files.pop(f"{API}/{path}")
    openml.not_found = (412, xml("error", {"code": code, "message": "Please wait"}))
    status, _, err = cli("fetch", "openml:7")
    assert (status, f"code {code}: Please wait" in err, "Try again" in err) == (2, True, True)
    assert not Path("cache/datasets").exists()
    openml.files[f"{API}/{path}"] = published
    assert "a task and a suite numbered 7" in cli("fetch", "openml:7")[2]


def test_the_code_for_no_such_study_is_an_answer(cli, openml):
    publish_task(openml, 7, "one")
    openml.not_found = (412, xml("error", {"code": 601, "message": "Study does not exist."}))
    assert "1 of 1 datasets" in cli("fetch", "openml:7")[2]


@pytest.mark.parametrize("kind", [(1, "Supervised Classification"), REGRESSION])
def test_what_a_sparse_table_leaves_out_is_zero_or_the_first_level_and_no_gap(cli, openml, kind):
    publish_task(openml, 7, "one", kind=kind, format="Sparse_ARFF", ignore_attribute="leak")
    del openml.files["/bucket/dataset_7.pq"]
    columns = {"size": "numeric", "colour": "{red,blue}", "class": "{no,yes}", "leak": "numeric", "weight": "numeric"}
    header = "@relation r\n" + "".join(f"@attribute {name} {levels}\n" for name, levels in columns.items())
    rows = "{0 0.1, 1 blue, 2 yes, 3 1, 4 ?}\n{1 ?, 4 2}\n{}\n" * 12
    openml.files["/bucket/7.arff"] = f"{header}@data\n{rows}".encode()
    assert cli("fetch", "openml:t/7", "--task", "all")[0] == 0
    stored = read_stored("openml:t/7", "one")
    assert (len(stored.X), "leak" in stored.X) == (36, False)
    np.testing.assert_array_equal(stored.X["weight"][:3], [np.nan, 2, 0])
    assert list(stored.X["colour"].cat.codes[:3]) == [1, -1, 0]
    assert (list(stored.y[:3]), stored.classes) == (
        ([0.1, 0, 0], ()) if kind == REGRESSION else ([1, 0, 0], ("no", "yes"))
    )
