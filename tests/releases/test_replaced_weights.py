"""What was begun from a shipped model goes on from the same weights, after a release gives its name to better ones."""

import shutil
from pathlib import Path

import pytest

from gistbench.experiment import conduct
from gistbench.experiment.plan import Schedule, default_folder
from gistbench.experiment.variants import Question
from gistbench.models import catalogue
from gistbench.models.card import read_card

CHECKPOINTS = Path(__file__).parent / "0.1.0" / "run" / "checkpoints"
NAMES = "hard-tabswift", "gist-tabswift"
OLD_STEP, NEW_STEP = 0, 2
STAGES = "stages=[{steps=2,groups_per_step=1,tables_per_group=1,min_rows=40,max_rows=40}]"
TINY = f"--set={STAGES}", "--set=max_features=4", "--device=cpu", "--workers=0", "--no-scores"


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Tiny models stand in for the shipped ones. Calling this replaces them, as a release would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogue, "WEIGHTS_FOLDER", shipped := tmp_path / "weights")
    monkeypatch.setattr(catalogue, "REPLACED_FOLDER", replaced := tmp_path / "replaced")
    shutil.copytree(CHECKPOINTS / f"{OLD_STEP:07d}", shipped)

    def replace_weights():
        replaced.mkdir()
        for name in NAMES:
            (shipped / f"{name}.safetensors").rename(replaced / f"{name}-v1.safetensors")
            shutil.copy(CHECKPOINTS / f"{NEW_STEP:07d}" / f"{name}.safetensors", shipped)

    return replace_weights


def recipes(folder):
    return [read_card(file).recipe for file in sorted(Path(folder).glob("**/final/*.safetensors"))]


@pytest.mark.parametrize("init", [NAMES, NAMES[:1]], ids=["a pair", "one for all"])
def test_a_run_takes_another_model_from_the_weights_that_it_began_with(cli, upgrade, init):
    command = "train", *(f"--init={name}" for name in init), *TINY
    assert cli(*command, "--arm=gist", "--out=begun")[0] == 0
    (recipe,) = recipes("begun")
    upgrade()
    status, _, log = cli(*command, "--arm=gist", *["--arm=hard"] * (init == NAMES), "--out=begun")
    assert (status, "hard-tabswift-v1" in log) == (0, True), log
    assert recipes("begun") == [recipe] * len(init)
    assert cli(*command, "--arm=gist", "--out=fresh")[0] == 0
    assert recipes("fresh") != [recipe]


@pytest.mark.parametrize("out", [None, Path("named")])
def test_an_experiment_keeps_the_trunk_that_it_began_with(upgrade, out):
    question = Question(["hard", "gist"], settings={"max_features": 4}, init=NAMES[0])
    begun = conduct._contenders(question, "", out)
    Schedule({}, 1, {}, 0, 0).training(begun).write(out or default_folder(begun))
    upgrade()
    resumed, fresh = (conduct._contenders(question, "", folder)[0] for folder in (out, Path("fresh")))
    assert (resumed.identity, resumed.trunk) == (begun[0].identity, begun[0].trunk)
    assert read_card(catalogue.locate_checkpoint(NAMES[0])).step == NEW_STEP
    assert fresh.trunk == catalogue.locate_checkpoint(NAMES[0]).read_bytes()
