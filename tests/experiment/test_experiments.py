import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gistbench
from analysis.stats.verdict import state
from gistbench import load_results
from gistbench._errors import UserError
from gistbench.experiment.budget import Costs
from gistbench.experiment.jobs import ModelJob, Timing
from gistbench.experiment.plan import Schedule
from gistbench.experiment.variants import Question, find_contenders
from gistbench.experiment.work import Work
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suites.catalogue import SUITES
from gistbench.harness.data.suites.screen import SCREEN
from gistbench.models.card import read_card
from training.account import versions

ARMS = ("experiment", "clear=own.py:blobs", "noise=own.py:noise")
SHORT = ("--set=steps=9", "--format=json")


def labels(jobs):
    return [job.scratch.name for job in jobs]


def trained(jobs):
    return [job.label for job in jobs if not job.is_curve]


def test_it_finds_a_harm_resumes_takes_more_seeds_and_agrees_with_report(cli, tiny, ran):
    status, output, log = cli(*ARMS, *tiny, *SHORT, "--seeds=2")
    assert status == 0, log
    # Curves come last, so that a budget that runs out costs them first.
    first_seed = ["clear-seed0", "clear-seed0-untrained", "noise-seed0", "noise-seed0-untrained"]
    assert labels(ran)[:7] == [*first_seed, "clear-seed1", "noise-seed1", "clear-seed0-milestones"]
    assert "more than 9 tables" in log
    assert any("barely leave their common start" in note for note in json.loads(output)["notes"])
    assert {row["tables_seen"] for row in json.loads(output)["tables"]["curves"]} == {1, 3, 9}

    ran.clear()
    assert cli(*ARMS, *tiny, *SHORT)[1] == output
    assert ran == []

    status, output, log = cli(*ARMS, *tiny, *SHORT, "--seeds=3")
    assert labels(ran) == ["clear-seed2", "noise-seed2", "clear-seed2-milestones", "noise-seed2-milestones"]
    (verdict,) = json.loads(output)["verdicts"]
    assert (verdict["variant"], verdict["suite"]) == ("noise", "screen")
    assert verdict["low"] < verdict["change"] < verdict["high"]
    assert verdict["change"] > 0.1
    report = shlex.split(log[log.index("gistbench report") :])[1:]
    assert json.loads(cli(*report, "--format=json")[1])["verdicts"] == [verdict]
    assert "no learning curves" not in log
    for folder in ("out", "out/results"):
        by_default = ("report", "--results", folder, "--compare", "clear", "noise", "--format=json")
        assert json.loads(cli(*by_default)[1])["verdicts"] == [verdict]
    assert json.loads(cli(*by_default, "--metric=auc")[1])["verdicts"] != [verdict]

    assert "already" in cli(*ARMS, *tiny, *SHORT, "--seeds=2")[2]
    Path("own.py").write_text(Path("own.py").read_text() + "# An edit.\n")
    assert "code of clear have changed" in cli(*ARMS, *tiny, *SHORT)[2]


@pytest.mark.parametrize("on_a_node", [False, True])
def test_more_splits_leave_the_finished_ones_as_they_are(cli, tiny, ran, monkeypatch, on_a_node):
    command = (*ARMS, *tiny, "--set=steps=2", "--seeds=1", "--milestones=0")
    assert cli(*command, "--splits=1")[0] == 0
    first = load_results("out/results")
    if on_a_node:
        run_job = ModelJob.__call__

        def with_only_what_travels(job, root, device):
            node = Path(tempfile.mkdtemp(dir="."))
            for folder in filter(lambda folder: (root / folder).exists(), job.reads):
                shutil.copytree(root / folder, node / folder)
            run_job(job, node, device)
            shutil.copytree(node, root, dirs_exist_ok=True)

        monkeypatch.setattr(ModelJob, "__call__", with_only_what_travels)
    assert cli(*command, "--splits=2")[0] == 0
    both = load_results("out/results")
    assert both["fold"].value_counts().to_dict() == {0: len(first), 1: len(first[first["step"] > 0])}
    assert set(both["created"][both["fold"] == 0]) == set(first["created"])


def test_report_alone_repeats_the_verdicts_under_the_same_names(cli, tiny, ran):
    vary = ("--vary=loss=default,own.py:scaled,own.py:explodes", "--seeds=2", "--milestones=0", "--set=steps=3")
    status, verdict, _ = cli(*ARMS[:2], *tiny, *vary, "--output=tables.tex")
    assert (status, verdict.count("Verdict on screen"), "explodes diverged" in verdict) == (1, 1, True)
    assert "loss=own.py:scaled" in verdict
    for flags in ([], ["--compare", "loss=default", "loss=own.py:scaled"]):
        assert cli("report", "--results=out", *flags, "--output=again.tex")[:2] == (0, verdict)
        assert Path("again.tex").read_text() == Path("tables.tex").read_text()
    assert "recipe" not in Path("tables.tex").read_text()
    assert set(gistbench.leaderboard(load_results("out").query("step > 0")).index) == {
        "loss=default",
        "loss=own.py:scaled",
    }


def test_an_argument_of_the_loss_changes_what_is_learned(cli, tiny, ran):
    vary = ("--set=loss=own.py:scaled", "--vary=loss.power=1,3", "--seeds=1", "--milestones=0")
    (verdict,) = json.loads(cli(*ARMS[:2], *tiny, *SHORT, *vary)[1])["verdicts"]
    assert (verdict["variant"], verdict["change"] != 0) == ("loss.power=3", True)


def test_a_variant_that_diverges_is_reported_and_the_rest_finish(cli, tiny, ran):
    vary = ("--vary=loss=default,own.py:explodes", "--seeds=2", "--milestones=0")
    status, output, _ = cli(*ARMS, *tiny, *SHORT, *vary)
    document = json.loads(output)
    assert status == 1
    assert {each["variant"]: each["change"] is None for each in document["verdicts"]} == {
        "noise,loss=default": False,
        "clear,loss=own.py:explodes": True,
        "noise,loss=own.py:explodes": True,
    }
    assert "clear,loss=own.py:explodes diverged" in document["notes"][0]
    assert len(ran) == 2 * 2 + 2 + 2
    assert cli(*ARMS, *tiny, *SHORT, *vary)[:2] == (1, output)
    assert len(ran) == 2 * 2 + 2 + 2


@pytest.mark.parametrize("arch", ["swiftlet", "own.py:Means"])
def test_only_a_verdict_on_swiftlet_warns_that_it_may_not_carry_over(cli, tiny, ran, arch):
    status, output, log = cli(*ARMS, *tiny, f"--arch={arch}", "--set=steps=2", "--seeds=1", "--milestones=0")
    assert status == 0, log
    reported = cli("report", "--results", "out/results", "--compare", "clear", "noise")[1]
    assert [text.count("Swiftlet has much built in") for text in (output, reported)] == [arch == "swiftlet"] * 2


def test_without_its_control_the_next_variant_stands_in(cli, tiny, ran):
    arms = ("experiment", "broken=own.py:fragile", *ARMS[1:])
    status, output, _ = cli(*arms, *tiny, "--set=steps=2", "--seeds=1", "--milestones=0")
    assert status == 1
    assert "KeyError" in output
    assert "In the place of broken, the control is clear" in output


def test_the_budget_stops_the_work_and_the_same_command_goes_on(cli, tiny, ran, monkeypatch):
    clock, run_job, lost = time.monotonic, ModelJob.__call__, []

    def take_ten_minutes(job, *arguments):
        run_job(job, *arguments)
        lost.append(0 if job.is_curve else 600)

    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(lost))
    monkeypatch.setattr(ModelJob, "__call__", take_ten_minutes)
    command = (*ARMS, *tiny, "--set=steps=2", "--seeds=2", "--milestones=0")
    status, output, _ = cli(*command, "--minutes=5")
    assert (status, len(ran)) == (1, 1)
    assert "noise had no finished model when the time ran out" in output
    status, output, _ = cli(*command, "--minutes=5", "--output=report.md")
    assert (status, len(ran)) == (0, 3)
    for text in (output, Path("report.md").read_text(), cli("report", "--results=out")[1]):
        assert "The time ran out before clear-seed1, noise-seed1" in text.replace(" and ", ", ")
    assert "variance of 2 training seeds" in " ".join(cli(*command)[1].split())
    assert trained(ran) == ["clear-seed0", "noise-seed0", "clear-seed1", "noise-seed1"]


@pytest.fixture
def machine(monkeypatch, tiny):
    """A step of 20 tables is timed at 10 seconds, and takes `machine.step`. Gives a command of 10 minutes."""
    clock, run_job = time.monotonic, ModelJob.__call__
    flags = [flag.replace("tables_per_group=1", "tables_per_group=20") for flag in tiny if flag != "--out=out"]
    now = SimpleNamespace(step=10.0, timed=10.0, lost=0.0, flags=[*flags, "--minutes=10", "--splits=1"])

    def take_time(job, *arguments):
        if run_job(job, *arguments) is not None:
            now.lost += (seconds := now.step * job.contender.recipe.steps)
            return seconds
        return None

    monkeypatch.setattr(Timing, "__call__", lambda *_: Costs([now.timed], {"screen": 0.01}))
    monkeypatch.setattr(time, "monotonic", lambda: clock() / 1000 + now.lost)
    monkeypatch.setattr(ModelJob, "__call__", take_time)
    return now


def final_steps(folder):
    return [read_card(file).step for file in Path(folder).glob("runs/*/final/*")]


def test_the_measured_costs_decide_the_steps_and_the_page_has_curves(cli, ran, machine):
    assert cli(*ARMS, *machine.flags, "--out=out", "--seeds=2", "--milestones=2", "--output=page.html")[0] == 0
    # Four models share nine tenths of the 577 seconds that the report leaves.
    assert final_steps("out") == [12] * 4
    assert "Learning curves" in Path("page.html").read_text()
    assert "barely leave their common start" not in Path("page.html").read_text()


def test_a_plan_that_was_timed_in_a_busy_moment_is_made_again(cli, ran, machine):
    machine.step = 4
    status, _, log = cli(*ARMS, *machine.flags, "--out=out", "--seeds=2", "--milestones=0")
    assert (status, log.count("start again")) == (0, 1)
    # The first model took 48 seconds, and the rest go to four others.
    assert final_steps("out") == [29] * 4
    assert set(load_results("out")["step"]) == {0, 29}


def test_time_that_is_left_over_buys_seeds(cli, ran, machine):
    machine.step = 4
    assert cli(*ARMS, *machine.flags, "--out=out", "--set=steps=10", "--milestones=0")[0] == 0
    # Two seeds were planned, at 200 seconds each. They take 80, of 577.
    assert Schedule.read(Path("out")).seeds == 7
    assert final_steps("out") == [10] * 14


def test_an_earlier_control_is_reused_and_sets_the_length(cli, ran, machine, monkeypatch):
    def run(out, *arms):
        return cli("experiment", *arms, *machine.flags, "--seeds=2", "--milestones=0", f"--out={out}")[2]

    with monkeypatch.context() as in_a_worker:
        in_a_worker.setattr("joblib.cpu_count", lambda **_: 77)
        assert "Reusing" not in run("first", *ARMS[1:])
    machine.timed = machine.step = 8.5
    before = machine.lost
    assert run("second", ARMS[1], "other=own.py:noise").count("Reusing") == 2
    assert (final_steps("second"), machine.lost - before) == ([12] * 4, 2 * 12 * 8.5)
    first, second = (load_results(each, models=["clear-seed1"])["metric_error"] for each in ("first", "second"))
    assert first.equals(second)

    assert "Reusing" not in run("third", *ARMS[1:], "--set=binary_share=1")
    with monkeypatch.context() as edited:
        edited.setitem(versions(), "source", "edited")
        assert "Reusing" not in run("edited", *ARMS[1:])
    Path("own.py").write_text(Path("own.py").read_text().replace("3.0", "2.0"))
    assert "Reusing" not in run("fourth", *ARMS[1:])


def test_the_verdict_tells_what_training_gained_and_when_that_is_too_little(cli, tiny, ran):
    small = {"min_rows": 40, "max_rows": 40, "max_features": 4, "steps": 3, "sizes.width": 8, "sizes.cell": 4}
    found = gistbench.experiment(["hard", "gist"], settings=small, seeds=2, milestones=0, verbose=False)
    result, errors = found.comparisons["gist", "screen"], found.results.pivot(index="dataset", columns="method")
    assert set(found.results["arch"]) == {"petrel"}
    # Petrel's scores are keyed on the kind of device.
    plan, pair = Schedule.read(found.folder), find_contenders(Question(["hard", "gist"], settings=small))
    assert [Work(found.folder, plan, pair, has_gpu).is_whole for has_gpu in (False, True)] == [True, False]
    logs = np.log(errors["log_loss"]).mean()
    assert result.untrained_errors[0] == pytest.approx(np.exp(logs["hard-seed0-step0"]))
    gain = logs[["gist-seed0", "gist-seed1"]].mean() - logs["gist-seed0-step0"]
    assert result.training_changes[1] == pytest.approx(np.expm1(gain))

    def says(**figures):
        return state(replace(result, outcome="no detectable difference", **figures), found.study.contests[0].pair, 1)

    assert "of gist by -30.0% from" in says(training_changes=(-0.2, -0.3))
    assert ["too little" in says(training_changes=(-0.2, -0.3), detectable=each) for each in (0.07, 0.08)] == [0, 1]


@pytest.mark.parametrize(("task", "kinds"), [("regression", {"regression"}), ("all", {"regression", "multiclass"})])
def test_a_task_chooses_the_training_and_the_tables(cli, ran, monkeypatch, task, kinds):
    quantities = dict.fromkeys(list(SCREEN.regression_splits)[:2], 1)
    tables = {name: Source(SCREEN.for_task("all")).load(name) for name in quantities}
    tables["wine"] = Source(SUITES["starter"]).load("wine")
    few = replace(SCREEN, official_splits={"wine": 1}, regression_splits=quantities, obtain=tables.__getitem__)
    monkeypatch.setitem(SUITES, "screen", few)
    small = {"min_rows": 40, "max_rows": 40, "max_features": 4, "steps": 3, "sizes.width": 8, "sizes.cell": 4}
    found = gistbench.experiment(["hard", "gist"], task=task, settings=small, seeds=1, milestones=1, verbose=False)
    assert set(found.results["problem_type"]) == kinds
    assert found.comparisons["gist", "screen"].n_datasets == 1 + len(kinds)
    again = json.loads(cli("report", "--results", found.folder, "--format=json")[1])
    assert again["verdicts"] == found.verdicts
    assert {row["step"] for row in again["tables"]["curves"]} == {0, 1, 3}
    assert [row["metric"] for row in again["tables"]["crps"]] == ["RMSE", "CRPS"]


def test_an_experiment_of_format_1_goes_on_with_its_network_and_its_metric(cli, ran):
    shutil.copytree(Path(__file__).parent / "formats" / "experiment_v1", "old")
    changes = ("steps=3", "sizes.width=4", "sizes.column_width=4", "sizes.solvers=a", "max_features=3")
    status, output, log = cli(
        "experiment", "hard", "gist", *(f"--set={each}" for each in changes), "--seeds=2", "--out=old"
    )
    assert status == 0, log
    cards = [read_card(file) for file in Path("old").glob("runs/*/final/*")]
    assert (len(cards), len({card.recipe for card in cards}), cards[0].arch) == (4, 1, "swiftlet")
    assert "variance of 2 training seeds" in " ".join(output.split())
    assert Schedule.read(Path("old")).metric == "auc"


@pytest.mark.parametrize("version", [2, 3])
def test_a_plan_of_an_earlier_format_goes_on_with_its_seeds_and_recipe(cli, ran, version):
    shutil.copytree(Path(__file__).parent / "formats" / f"experiment_v{version}", "old")
    before = Schedule.read(Path("old"))
    status, _, log = cli("experiment", "hard", "gist", "--set=steps=2", "--set=max_features=3", "--out=old")
    assert status == 0, log
    assert trained(ran) == ["hard-seed0", "gist-seed0"]
    assert {read_card(file).recipe for file in Path("old").glob("runs/*/final/*")} == {before.recipes["hard"].digest}


@pytest.mark.parametrize(("values", "n_breakdowns"), [("0.1,0.2,0.3", 2), ("0.1,0.2,0.3,0.4", 0)])
def test_breakdowns_do_not_bury_the_verdicts_of_a_wide_experiment(cli, tiny, ran, values, n_breakdowns):
    output = cli(*ARMS[:2], *tiny, f"--vary=momentum={values}", "--set=steps=2", "--seeds=1")[1]
    assert output.count("Verdict on screen") == values.count(",")
    assert output.count("by kind of dataset") == n_breakdowns


def test_fresh_seeds_confirm_a_finding_in_an_experiment_of_their_own(cli, tiny, ran):
    command = (*ARMS, *tiny, *SHORT, "--milestones=1", "--first-seed=7")
    status, output, log = cli(*command, "--seeds=2")
    assert status == 0, log
    assert trained(ran) == ["clear-seed7", "noise-seed7", "clear-seed8", "noise-seed8"]
    assert "clear-seed7-untrained" in labels(ran)
    assert set(load_results("out").dropna(subset="variant")["train_seed"]) == {7, 8}
    verdicts = json.loads(output)["verdicts"]
    assert verdicts[0]["change"] > 0.1
    assert json.loads(cli("report", "--results=out", "--format=json")[1])["verdicts"] == verdicts
    ran.clear()
    cli(*command, "--seeds=3")
    assert trained(ran) == ["clear-seed9", "noise-seed9"]
    assert "first seed" in cli(*command[:-1], "--seeds=3")[2]


def test_report_points_to_an_experiment_s_folder_and_reads_it(cli, tiny, ran):
    command = (*ARMS, *tiny, "--set=steps=2", "--seeds=1", "--milestones=0", "--out=experiments/my try")
    assert "It has no learning curves" in cli(*command)[2]
    assert "--results 'experiments/my try'" in cli("report")[2]
    assert "Verdict on screen" in cli("report", "--results", "experiments/my try", "--compare", "clear", "noise")[1]
    assert "--bundled" not in cli("report", "--results", "experiments/my try", "--model", "unknown")[2]
    beside = ("starter", "--datasets=credit_data", "--splits=1", "--model=lightgbm", "--jobs=1")
    assert cli("run", *beside, "--results=experiments/my try")[0] == 0
    assert set(load_results("experiments/my try").query("milestone.isna() or milestone == 0")["method"]) == {
        "clear-seed0",
        "noise-seed0",
        "lightgbm",
    }


def test_timing_refuses_a_short_budget_before_anything_is_written(cli, tiny, ran):
    status, _, log = cli(*ARMS, *tiny, "--minutes=0.1")
    assert status == 2
    assert "to learn anything" in log
    assert "Give --minutes" in log
    assert not Path("out").exists()


def test_from_python_a_branch_varies_an_argument_of_its_arm(ran, capsys):
    small = {"min_rows": 40, "max_rows": 40, "max_features": 4, "groups_per_step": 1, "steps": 2}
    common = {"arch": "own.py:Means", "settings": small, "seeds": 1, "milestones": 0}
    first = gistbench.experiment("clear=own.py:blobs", vary={"arm.spread": [3, 0.5]}, **common)
    assert capsys.readouterr().out == str(first)
    assert first.folder.parent == Path("experiments")
    assert first.verdicts[0]["change"] == first.comparisons["arm.spread=0.5", "screen"].change
    assert first.results.equals(load_results(first.folder / "results"))
    assert first.results.equals(load_results(first.folder))

    trunk = first.folder / "runs" / "arm.spread-3-seed0"
    branch = gistbench.experiment(ARMS[1:], init=trunk, verbose=False, **common)
    assert "Both branch from one trunk" in branch.comparisons["noise", "screen"].verdict
    cards = map(read_card, branch.folder.glob("runs/*/final/*.safetensors"))
    assert [card.training["tables_seen"] for card in cards] == [16, 16]
    with pytest.raises(UserError, match="seeds must be a whole number"):
        gistbench.experiment(["hard", "gist"], seeds=0)


def test_the_name_stays_the_function_once_its_package_is_imported():
    assert "gistbench.experiment.plan" in sys.modules
    from gistbench import experiment

    assert experiment.__name__ == "experiment"
    assert experiment is gistbench.experiment


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hard", "needs two variants"),
        ("hard hard", "'hard' twice"),
        ("hard soft", "Unknown arm 'soft'"),
        ("a=own.py:blobs b=own.py:blobs", "would train identical models"),
        ("gist --vary lr=0.1,0.2", "'lr' is not a setting"),
        ("gist --vary sizes.depth=1,2", "has no size 'depth'"),
        ("gist --vary learning_rate=0.1", "needs two values"),
        ("gist --vary learning_rate=0.1,0.10", "0.1 twice"),
        ("gist --vary learning_rate=0.1,fast", "learning_rate must be a number"),
        ("gist --vary recompute=true,false", "would train identical models"),
        ("gist --vary reuse", "NAME=A,B"),
        ("gist --vary beta=0.1,high", "beta"),
        ("gist --vary steps=5,9 --set stages.1.steps=3", "both set and varied"),
        ("gist --vary arch=swiftlet,resnet", "Unknown architecture 'resnet'"),
        ("gist --vary arm.spread=1,2", "no arm of your own takes"),
        ("gist --vary loss.power=1,2", "No loss of your own takes loss.power"),
        ("hard gist --set regression_share=1", "cannot be scored on --task classification"),
        ("hard gist --task regression --arch tabicl", "regression"),
        ("hard --vary beta=0.1,0.3", "no effect on the arm hard"),
        ("hard gist --suite mnist", "Unknown suite"),
        ("hard gist --suite tabarena", "gistbench fetch tabarena"),
        ("hard gist --init missing", "missing"),
        ("hard gist --device tpu9", "not available"),
        ("hard gist --out own.py", "is a file"),
    ],
)
def test_bad_input_is_refused_before_training(cli, arguments, message):
    status, output, log = cli("experiment", *arguments.split())
    assert (status, output) == (2, "")
    assert message in log
    assert not Path("experiments").exists()


@pytest.mark.parametrize("name", ["runs", "results", "scoring"])
def test_a_folder_with_a_users_own_files_under_our_names_is_refused(cli, name):
    Path("out", name).mkdir(parents=True)
    assert "something other than an experiment" in cli("experiment", "hard", "gist", "--out=out")[2]


def test_a_plan_of_a_later_format_is_refused(cli):
    Path("out").mkdir()
    Path("out/plan.json").write_text('{"format_version": 5}')
    assert "newer than this gistbench reads" in cli("experiment", "hard", "gist", "--out=out")[2]


def test_a_killed_command_leaves_no_worker_and_resumes(cli, tiny, request):
    command = [*ARMS, *tiny, "--set=steps=2", "--seeds=1", "--milestones=0", "--suite=starter", "--jobs=1"]
    variables = os.environ | {"PYTHONPATH": str(Path(gistbench.__file__).parents[1])}
    arguments = [sys.executable, "-m", "gistbench", *command]
    with subprocess.Popen(arguments, env=variables, stderr=subprocess.PIPE) as process:
        while not any(Path("out").glob("scoring/*/scores/*/*.json")):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
        # The pipe closes only once the worker, which shares it, has gone too.
        process.communicate(timeout=60)
    (final,) = Path("out").glob("runs/clear-seed0/final/*")
    trained = final.stat().st_mtime_ns
    request.getfixturevalue("ran")
    assert cli(*command)[0] == 0
    assert final.stat().st_mtime_ns == trained
    assert load_results("out/results").groupby("method").size().tolist() == [15] * 4
    assert Schedule.read(Path("out")).seeds == 1
