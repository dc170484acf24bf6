import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from gistbench import load_results, make_model
from gistbench.harness.data.suites.starter import STARTER
from gistbench.harness.methods.method import Options
from gistbench.harness.methods.names import resolve_method
from gistbench.harness.results.store import DatasetRequest, RunRequest
from gistbench.harness.running import executors
from gistbench.harness.running.plan import Fit, Forecast, Plan

TWO = ("run", "--datasets", "wine,hepatitis")
TRACED = (*TWO, "--model", "own.py:traced")
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")


def n_fits():
    return len(list(Path("fits").iterdir()))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_scores_are_those_of_make_model_under_scikit_learns_metrics(cli):
    status, out, _ = cli(*TWO, "--splits", 2, "--model", "own.py:linear")
    assert (status, "Leaderboard" in out) == (0, True)
    results = load_results()
    assert len(results) == 4
    for row in results.itertuples():
        data = STARTER.obtain(row.dataset)
        train, test = data.splits[row.fold].train, data.splits[row.fold].test
        p = make_model("own.py:linear").fit(data.X.iloc[train], data.y[train]).predict_proba(data.X.iloc[test])
        expected = 1 - roc_auc_score(data.y[test], p[:, 1]) if p.shape[1] == 2 else log_loss(data.y[test], p)
        assert row.metric_error == pytest.approx(expected, abs=1e-6)
        assert row.time_train_s > 0
        assert all(word in row.provenance for word in ("scikit-learn", "random_state", "cores", "python"))
    assert sorted(np.load(file).shape[1] for file in Path("results/probabilities").rglob("*.npy")) == [2, 2, 3, 3]


def test_a_second_run_does_only_what_is_missing_whatever_the_label(cli):
    cli(*TRACED, "--splits", 1)
    _, _, err = cli(*TWO, "--splits", 2, "--model", "renamed=own.py:traced", "--no-probabilities")
    assert "2 to run, 2 reused" in err
    assert n_fits() == 4
    assert load_results()["method"].value_counts().to_dict() == {"renamed": 4, "traced": 2}
    assert len(list(Path("results/probabilities").rglob("*.npy"))) == 2


def test_an_edit_or_rerun_starts_a_version_that_is_never_mixed_with_the_last(cli):
    cli(*TRACED, "--splits", 2)
    first = load_results()["digest"][0]
    assert "2 to run, 0 reused" in cli(*TRACED, "--splits", 1, "--rerun", "traced")[2]
    assert len(load_results()) == 2
    assert len(load_results(models=[f"traced@{first[:6]}"])) == 4
    assert "2 to run, 2 reused" in cli(*TRACED, "--splits", 2)[2]
    Path("own.py").write_text(Path("own.py").read_text().replace("Traced()", "Traced(C=0.1)"))
    assert "4 to run, 0 reused" in cli(*TRACED, "--splits", 2)[2]


@posix_only
def test_each_kind_of_failure_costs_its_own_split_and_names_its_cause(cli):
    causes = {
        "raises": "ZeroDivisionError",
        "exits": "exit status 3",
        "segfaults": "Segmentation fault",
        "is_killed": "memory runs out",
        "overflows": "MemoryError",
        "hangs": "time limit of 3 s",
    }
    command = (*TWO, "--splits", 1, "--timeout", 3, *(f"--model=own.py:{name}" for name in causes))
    status, _, err = cli(*command)
    assert (status, "Traceback" in err) == (1, False)
    results = load_results().set_index(["dataset", "method"])
    assert (results.loc["hepatitis", "status"] == "ok").all()
    assert results.loc["wine", "metric_error"].isna().all()
    for name, cause in causes.items():
        assert cause in results.loc[("wine", name), "failure"]

    Path("mended").touch()
    status, _, err = cli(*command)
    assert (status, "0 to run, 6 reused" in err) == (1, True)
    assert cli(*command, "--retry-failed")[0] == 0
    assert (load_results()["status"] == "ok").sum() == 12


def test_malformed_probabilities_are_failures(cli):
    answers = {
        "nan": ("np.full((n, 3), np.nan)", "NaN"),
        "negative": ("np.tile([2, -1, 0], (n, 1))", "negative"),
        "logits": ("np.ones((n, 3))", "sum to one"),
        "flat": ("np.ones(n)", "shape"),
    }
    template = "class {}:\n def fit(s, X, y): pass\n def predict_proba(s, X): n = len(X); return {}\n"
    Path("bad.py").write_text("import numpy as np\n" + "".join(template.format(k, v[0]) for k, v in answers.items()))
    assert cli("run", "--datasets", "wine", "--splits", 1, *(f"--model=bad.py:{name}" for name in answers))[0] == 1
    failures = load_results().set_index("method")["failure"]
    assert all(cause in failures[name] for name, (_, cause) in answers.items())


@posix_only
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_keeps_its_splits_and_leaves_no_process(cli, how):
    Path("fits").mkdir()
    Path("hold").touch()
    Path("statistics.py").write_text("raise SystemExit('a file in the working directory was imported')")
    # A shell that starts the tests in the background makes them ignore SIGINT.
    script = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from gistbench.cli.main import main; sys.exit(main())"
    )
    command = [sys.executable, "-P", "-c", script, *TRACED]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        wait_until(lambda: any(Path().glob("waiting-*")) or run.poll() is not None)
        os.killpg(run.pid, getattr(signal, how))
        # This returns only once every process that shares the run's standard error has ended.
        _, err = run.communicate(timeout=60)
    assert run.returncode == {"SIGINT": 130, "SIGKILL": -9}[how]
    assert "Traceback" not in err
    assert list(load_results()["status"]) == ["ok", "ok"]
    Path("hold").unlink()
    Path("statistics.py").unlink()
    assert "8 to run, 2 reused" in cli(*TRACED)[2]


def test_a_full_disk_ends_the_run_and_damages_nothing(cli, monkeypatch):
    def fsync_until_full(descriptor):
        if len(list(Path("results").glob("scores/*/[!.]*"))) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_full)
        status, _, err = cli(*TRACED)
    assert (status, "No space left" in err) == (2, True)
    assert not list(Path("results").rglob("*.partial"))
    assert "7 to run, 3 reused" in cli(*TRACED)[2]


def test_shards_cover_the_work_once_and_their_folders_merge(cli):
    for shard in (1, 2, 3):
        assert cli(*TRACED, "--shard", f"{shard}/3", "--results", f"part{shard}")[0] == 0
    assert n_fits() == 10
    assert [len(load_results(f"part{shard}")) for shard in (1, 2, 3)] == [4, 3, 3]
    assert "0 to run, 3 reused" in cli(*TRACED, "--shard", "2/3", "--results", "part2")[2]
    assert len(load_results(["part1", "part2", "part3"])) == 10


def test_two_runs_can_write_one_folder_at_once():
    command = [sys.executable, "-m", "gistbench", *TRACED]
    runs = [subprocess.Popen([*command, *more], stderr=subprocess.DEVNULL) for more in ([], ["--model=own.py:linear"])]
    assert [run.wait(120) for run in runs] == [0, 0]
    assert load_results().groupby("method")["metric_error"].count().to_dict() == {"linear": 10, "traced": 10}


def test_jobs_share_the_cores_and_give_the_same_scores(cli, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setattr(executors, "n_cores", lambda: 2)
    monkeypatch.setattr(executors.joblib, "cpu_count", lambda **_: 2)
    assert "Running 2 at a time" in cli(*TRACED, "--jobs", 5)[2]
    assert len({file.name.partition("-")[0] for file in Path("fits").iterdir()}) == 2
    assert {file.read_text() for file in Path("fits").iterdir()} == {"1"}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    cli(*TRACED, "--results", "serial")
    assert list(load_results()["metric_error"]) == list(load_results("serial")["metric_error"])


def test_each_worker_sees_a_gpu_of_its_own(cli, monkeypatch):
    import torch

    Path("gpu.py").write_text(
        "import os\nclass Tells:\n def __init__(self, device): pass\n def predict_proba(self, X): pass\n"
        " def fit(self, X, y): raise SystemExit(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    err = cli(*TWO, "--splits", 1, "--model", "gpu.py:Tells", "--jobs", 4)[2]
    assert "Running 2 at a time, one for each GPU" in err
    assert sorted(load_results()["failure"]) == ["SystemExit: 5", "SystemExit: 7"]


def test_a_dry_run_prices_tuning_and_neither_writes_nor_downloads(cli, server):
    status, out, _ = cli("run", "talent", "--model", "catboost-tuned", "--dry-run")
    assert status == 0
    assert "200 searches, at most 6000 trials and 66.7 hours" in out
    out = cli(*TWO, "--model", "xgboost-tuned", "--trials", 4, "--tune-seconds", 360, "--dry-run")[1]
    assert "10 searches, at most 40 trials and 1 hours" in out
    assert not (server.requests or Path("results").exists())


def test_the_time_left_weighs_datasets_and_methods():
    datasets = [DatasetRequest(name, [], 2, "binary", n, 1, 2, "iid") for name, n in (("small", 100), ("big", 10_000))]
    fits = [Fit(name, fold, label) for name in ("small", "big") for fold in (0, 1) for label in "ab"]
    forecast = Forecast(Plan(RunRequest("suite", 2, {}, datasets), {}, fits))
    forecast.record(fits[0], 1)
    assert forecast.seconds_left() is None
    forecast.record(fits[1], 5)
    assert forecast.seconds_left() == pytest.approx(6 + 2 * 10 * 6)


def test_a_machine_with_another_library_version_refuses():
    method = resolve_method("lightgbm", Options())
    method.require_same_code(method.identity)
    with pytest.raises(ValueError, match=r"lightgbm is .* on this machine, and 0\.1"):
        method.require_same_code(method.identity | {"libraries": {"lightgbm": "0.1"}})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tabarna"], "tabarena, talent"),
        (["--model", "lightgbn"], "lightgbm-tuned"),
        (["--model", "random-forest-tuned"], "Unknown model"),
        (["--model", "absent.py:make"], "no file absent.py"),
        (["--model", "own.py:absent"], "absent"),
        (["--model", "sklearn.svm:LinearSVC"], "predict_proba"),
        (["--model", "lightgbm=xgboost"], "Two different models"),
        (["--datasets", "wines"], "Near matches: wine"),
        (["tabarena", "--data", "nowhere"], "no folder nowhere"),
        (["talent", "--data", "."], "holds no dataset of talent"),
        (["--target", "y"], "a file of yours"),
        (["absent.csv", "--target", "y"], "no file absent.csv"),
        (["--shard", "0/2"], "from 1 to N"),
        (["--timeout", "nan"], "positive"),
        (["--rerun", "other"], "labels: lightgbm"),
        (["--rerun", "lightgbm", "--shard", "1/2"], "Each shard"),
        (["--results", "own.py"], "Could not write"),
        (["openml:abc"], "openml:31"),
    ],
)
def test_a_mistake_gets_a_short_message(cli, arguments, message):
    status, out, err = cli("run", "--model", "lightgbm", "--splits", 1, *arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert not Path("results").exists()


def test_a_bug_of_ours_is_not_shown_as_a_mistake(cli, monkeypatch):
    monkeypatch.setattr("gistbench.harness.running.runner.plan_run", lambda *args, **options: int("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        cli("run", "--model", "lightgbm")
