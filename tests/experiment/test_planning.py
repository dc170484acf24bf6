import re
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gistbench._errors import UserError
from gistbench.experiment.budget import Budget, Costs, Wishes, with_tables
from gistbench.experiment.conduct import Means, _extended
from gistbench.experiment.plan import Coverage, Schedule, default_folder
from gistbench.experiment.recipes import scale_for
from gistbench.experiment.settings import as_toml, read_changes, read_variations
from gistbench.experiment.variants import Question, find_contenders
from gistbench.harness.data.suites.catalogue import SUITES

SCREEN, SYNTHETIC = SUITES["screen"], SUITES["synthetic"]


@pytest.fixture(scope="module")
def pair():
    return find_contenders(Question(["hard", "gist"], settings={"groups_per_step": 1, "tables_per_group": 2}))


def budget(contenders, seconds, n_workers=2, step=0.08, split=0.11, suites=(SCREEN,)):
    costs = {each.name: Costs([step], {suite.name: split for suite in suites}) for each in contenders}
    return Budget(contenders, costs, suites, n_workers, seconds, overhead=25)


def steps_of(schedule):
    return [variant["recipe"]["stages"][0]["steps"] for variant in schedule.variants.values()]


def test_values_are_read_as_a_shell_leaves_them():
    texts = ["arch=tabicl,my_net.py:Net", "prior.generators={graph=1,mlp=1},{tree=1}", "arm.word='a,b', 2e-3,true"]
    assert read_variations(texts) == {
        "arch": ["tabicl", "my_net.py:Net"],
        "prior.generators": [{"graph": 1, "mlp": 1}, {"tree": 1}],
        "arm.word": ["a,b", 0.002, True],
    }
    assert read_changes(["sizes.solvers=ak", "steps = 5"]) == {"sizes.solvers": "ak", "steps": 5}


SCALARS = st.booleans() | st.integers(-(10**9), 10**9) | st.floats(allow_nan=False) | st.text('a,"\\é[}=')


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("abc"), inner)))
def test_a_value_reaches_the_recipe_and_comes_back_from_the_command_line(value):
    assert tomllib.loads(f"x={as_toml(value)}")["x"] == value
    assert read_variations([f"x={as_toml(value)},1"])["x"] == [value, 1]


def test_an_arm_that_a_setting_cannot_reach_is_trained_once():
    question = Question(["hard", "gist", "mine=own.py:blobs"], {"arm.spread": [1, 2]})
    assert [each.name for each in find_contenders(question)] == [
        "hard",
        "gist",
        "mine,arm.spread=1",
        "mine,arm.spread=2",
    ]
    by_beta = find_contenders(Question(["hard", "gist"], {"beta": [0.1, 0.3]}))
    assert [each.name for each in by_beta] == ["hard", "gist,beta=0.1", "gist,beta=0.3"]


def test_one_at_a_time_each_variant_differs_from_the_control_in_one_setting():
    vary = {"reuse": [2, 4, 8], "gap_share": [0.5, 0]}
    found = find_contenders(Question(["gist"], vary, one_at_a_time=True))
    assert {each.name: (each.recipe.reuse, each.recipe.gap_share) for each in found} == {
        "gist": (2, 0.5),
        "reuse=4": (4, 0.5),
        "reuse=8": (8, 0.5),
        "gap_share=0": (2, 0),
    }
    arms = find_contenders(Question(["hard", "gist"], {"beta": [0.1, 0.3], "reuse": [2, 4]}, one_at_a_time=True))
    assert [each.name for each in arms] == ["hard", "gist", "gist,beta=0.3", "hard,reuse=4", "gist,reuse=4"]


def test_a_loss_gets_the_arguments_that_it_takes():
    found = find_contenders(Question(["hard"], {"loss": ["default", "own.py:scaled"], "loss.power": [1, 3]}))
    assert {each.name: each.recipe.loss for each in found} == {
        "loss=default": {},
        "loss=own.py:scaled,loss.power=1": {"power": 1},
        "loss=own.py:scaled,loss.power=3": {"power": 3},
    }


def test_one_at_a_time_an_argument_must_be_of_the_controls_loss():
    def names(*losses):
        question = Question(["hard"], {"loss": losses, "loss.power": [1, 3]}, one_at_a_time=True)
        return [each.name for each in find_contenders(question)]

    assert names("own.py:scaled", "default") == ["hard", "loss=default", "loss.power=3"]
    with pytest.raises(UserError, match=r"control's loss does not take loss\.power"):
        names("default", "own.py:scaled")


def test_the_task_sets_the_share_of_regression_unless_the_user_does():
    def shares(**asked):
        return [each.recipe.regression_share for each in find_contenders(Question(["hard", "gist"], **asked))]

    assert [shares(task=task)[0] for task in ("classification", "regression", "all")] == [0, 1, 0.3]
    assert shares(task="all", vary={"regression_share": [0.1, 0.5]}) == [0.1, 0.1, 0.5, 0.5]


@pytest.mark.parametrize(("scale", "digest"), [("small", "7edf6c9a646a"), ("large", "08f8ee248d06")])
def test_petrel_has_a_kernel_only_if_asked_and_else_the_recipe_of_stored_experiments(scale, digest):
    question = Question(["hard", "gist"], settings={"steps": 5}, scale=scale)
    assert find_contenders(question)[0].recipe.digest == digest
    varied = find_contenders(replace(question, arms=["gist"], vary={"sizes.kernel_rows": [0, 64]}))
    assert [each.recipe.sizes["kernel_rows"] for each in varied] == [0, 64]


def test_networks_get_the_same_tables():
    first, *others = find_contenders(Question(["gist"], {"arch": ["petrel", "swiftlet", "own.py:Means"]}))
    differences = {re.split("[ .]", text)[0] for each in others for text in first.recipe.differences(each.recipe)}
    assert differences <= {"arch", "arch_code", "sizes", "mixed_precision"}


def test_petrel_grows_with_the_budget_and_on_a_gpu_but_keeps_the_sizes_that_were_set():
    scales = [scale_for(5, has_gpu=False), scale_for(600, has_gpu=False), scale_for(30, has_gpu=True)]
    sized = [find_contenders(Question(["hard", "gist"], settings={"sizes.cell": 8}, scale=each))[0] for each in scales]
    assert [(each.recipe.sizes["width"], each.recipe.sizes["cell"]) for each in sized] == [(64, 8), (128, 8), (128, 8)]
    assert sized[2].recipe.stages[0].tables_per_step > sized[1].recipe.stages[0].tables_per_step
    # So the same command finds its folder again, whatever its --minutes.
    assert len({each.identity for each in sized}) == 1


def test_an_edit_to_the_users_code_gets_another_folder():
    question = Question(["hard", "mine=own.py:blobs"])
    before = default_folder(find_contenders(question))
    assert default_folder(find_contenders(question)) == before
    Path("own.py").write_text(Path("own.py").read_text().replace("3.0", "2.0"))
    assert default_folder(find_contenders(question)) != before


@given(st.floats(150, 1e5), st.integers(1, 40), st.floats(0.002, 0.08), st.floats(0.005, 0.11))
def test_a_plan_fits_its_time_and_uses_most_of_it(pair, seconds, n_workers, step, split):
    plan = budget(pair, seconds, n_workers, step, split).fit(Wishes())
    model = steps_of(plan)[0] * step + split * plan.suites["screen"].datasets * plan.suites["screen"].splits
    curve = split * plan.milestones * plan.curve_datasets
    rounds = -(-2 * plan.seeds // n_workers)
    assert rounds * model <= seconds
    assert 2 * plan.seeds * (model + curve) <= n_workers * seconds
    assert rounds * (model + curve) >= 0.8 * seconds or steps_of(plan)[0] > 10**6


def test_more_time_buys_seeds_splits_and_milestones_and_less_gives_up_curves_first(pair):
    short, medium, long = (budget(pair, seconds).fit(Wishes()) for seconds in (100, 275, 1740))
    assert (short.seeds, short.milestones) == (4, 0)
    assert (medium.seeds, medium.suites["screen"], medium.milestones) == (4, Coverage(118, 1), 2)
    assert (long.seeds, long.suites["screen"], long.milestones, long.curve_datasets) == (10, Coverage(118, 3), 2, 106)


def test_synthetic_is_cut_to_equally_many_datasets_of_each_generator(pair):
    covered = budget(pair, 1740, suites=(SCREEN, SYNTHETIC)).fit(Wishes()).suites["synthetic"]
    assert (covered.datasets % 4, covered.splits) == (0, 10)
    assert 8 < covered.datasets < 240


@pytest.mark.parametrize(("asked", "expected"), [(1, 1), (3, 3), (50, 10)])
def test_splits_that_are_asked_for_hold_for_synthetic_too(pair, asked, expected):
    covered = budget(pair, 1740, suites=(SCREEN, SYNTHETIC)).fit(Wishes(splits=asked)).suites["synthetic"]
    assert (covered.datasets % 4, covered.splits) == (0, expected)


@pytest.mark.parametrize(("asked", "expected"), [(None, 2), (1, 2), (3, 3)])
def test_a_planned_suite_gains_splits_only_when_they_are_asked_for(asked, expected):
    begun = Schedule({}, 2, {"screen": Coverage(118, 2), "synthetic": Coverage(120, 2)}, 0, 0)
    extended = _extended(begun, [SUITES[name] for name in begun.suites], Wishes(seeds=3, splits=asked))
    assert extended.suites == {"screen": Coverage(118, expected), "synthetic": Coverage(120, expected)}


def test_unequal_steps_are_planned_for_equal_tables():
    contenders = find_contenders(Question(["gist"], {"tables_per_group": [1, 4]}))
    small, large = steps_of(budget(contenders, 275).fit(Wishes()))
    assert small // 4 == large


@pytest.mark.parametrize(("arch", "n_tables"), [("swiftlet", None), ("tabicl", None), ("swiftlet", 4000)])
def test_a_refusal_names_the_fewest_minutes_that_would_do_and_those_that_give_curves(pair, arch, n_tables):
    contenders = [each.under(replace(each.recipe, arch=arch)) for each in pair]
    contenders = with_tables(contenders, n_tables) if n_tables else contenders

    def plan(minutes):
        seconds = Means(minutes, started=0).deadline - 20
        return replace(budget(contenders, seconds, step=0.3), overhead=60 * minutes - seconds).fit(Wishes())

    with pytest.raises(UserError) as refusal:
        plan(0.5)
    assert ("--init" in str(refusal.value)) == (arch == "tabicl")
    fewest, ample = map(int, re.search(r"--minutes (\d+) or more \((\d+) with learning", str(refusal.value)).groups())
    with pytest.raises(UserError):
        plan(fewest - 1)
    assert plan(fewest).seeds >= 2
    assert plan(ample - 1).milestones == 0 < plan(ample).milestones


def test_more_time_is_never_refused_where_less_would_do(pair):
    fixed = with_tables(pair, 4000)
    for seconds in range(1450, 2200, 25):
        assert budget(fixed, seconds, step=0.15, split=0.2).fit(Wishes(seeds=4)).seeds == 4


def test_a_refusal_suggests_a_second_try_only_where_a_quicker_start_could_help(pair):
    for overhead, could_help in ((280, True), (10, False)):
        with pytest.raises(UserError) as refusal:
            replace(budget(pair, 20), overhead=overhead).fit(Wishes())
        assert ("try it again" in str(refusal.value)) == could_help


def test_a_plan_comes_back_whole_and_outlives_the_defaults(pair, tmp_path):
    plan = budget(pair, 275).fit(Wishes())
    plan.write(tmp_path)
    assert Schedule.read(tmp_path) == plan
    later = [each.under(replace(each.recipe, reuse=9)) for each in pair]
    assert [each.recipe for each in plan.applied_to(later)] == [each.recipe for each in plan.applied_to(pair)]


def test_fixed_steps_give_up_seeds_one_at_a_time_before_the_curves(pair):
    fixed = with_tables(pair, 4000)
    plans = [budget(fixed, 60 * minutes).fit(Wishes()) for minutes in (22, 26, 30)]
    assert all(plan.milestones for plan in plans)
    assert 4 <= plans[0].seeds <= plans[1].seeds <= plans[2].seeds < 10
