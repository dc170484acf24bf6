"""The package as a user gets it: built from its sdist, installed outside the checkout, among the user's own files."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from sklearn.datasets import load_iris

from gistbench import GistClassifier, __version__, load_results
from gistbench.harness.methods.baselines.xgboost import XGBoost
from gistbench.models.card import read_card

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "site"]
    subprocess.run([*install, *folder.glob("*.whl")], check=True)
    return folder / "site"


@pytest.fixture
def run(site, tmp_path):
    def run(*command):
        variables = os.environ | {"PYTHONPATH": str(site), "OMP_NUM_THREADS": "1"}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False)

    return run


def test_the_wheel_holds_the_models_and_stays_small(site):
    (wheel,) = site.parent.glob("*.whl")
    sizes = {entry.filename: entry.file_size for entry in zipfile.ZipFile(wheel).infolist()}
    weights = {Path(name).stem: size for name, size in sizes.items() if name.endswith(".safetensors")}
    archs = "tabswift", "tabicl", "tabpfn", "swiftlet", "petrel"
    assert set(weights) == {f"{arm}-{arch}" for arm in ("hard", "gist") for arch in archs}
    assert sum(weights.values()) < 36 * 2**20
    assert {"gistbench/py.typed", "gistbench/bundled/tabarena.parquet"} <= set(sizes)


def test_no_build_of_xgboost_is_installed_over_the_users(site):
    (ours,) = metadata.distributions(name="gistbench", path=[str(site)])
    assert ours.requires
    assert not [each for each in ours.requires if "xgboost" in each]


def test_kernels_work_where_no_cache_can_be_written(site, tmp_path):
    """Files stand where the folders would be, which stops root too."""
    copy = shutil.copytree(site, tmp_path / "site", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [tmp_path, *(file.parent for file in copy.rglob("__init__.py"))]:
        (folder / "__pycache__").touch()
    variables = {"PYTHONPATH": str(copy), "HOME": str(tmp_path / "__pycache__"), "OMP_NUM_THREADS": "1"}
    script = (
        "import gistbench as g; task = g.sample_task(g.PriorConfig('gist'), 0, 64, n_features=3);"
        "print(g.__file__, g.GistClassifier().fit(task.X, task.y).predict(task.X).shape)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stdout == f"{copy / 'gistbench' / '__init__.py'} (64,)\n", done.stderr


def test_the_main_job_runs_beside_files_that_share_our_names(run, site, tmp_path):
    for name in ("analysis", "training", "prior"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the file of the user was run')")
    gistbench, models = site / "bin" / "gistbench", ["--model", "hard-tabswift", "--model", "gist-tabswift"]
    assert run(gistbench, "--version").stdout == f"gistbench {__version__}\n"
    benchmarked = run(gistbench, "run", "--datasets", "wine,penguins", "--splits", "1", *models)
    assert benchmarked.returncode == 0, benchmarked.stderr
    assert "Warning" not in benchmarked.stderr
    assert (load_results(tmp_path / "results")["metric_error"] < 0.4).tolist() == [True] * 4
    assert "gist-tabswift" in run(sys.executable, "-m", "gistbench", "report", "--compare", "hard", "gist").stdout

    script = "import gistbench as g; print(g.__file__, g.GistClassifier().fit([[0], [1]], [0, 1])); g.leaderboard"
    scripted = run(sys.executable, "-c", script)
    assert scripted.stdout == f"{site / 'gistbench' / '__init__.py'} GistClassifier()\n"
    assert f"{tmp_path / 'analysis.py'} hides" in scripted.stderr


@pytest.mark.parametrize(
    "command",
    [
        "run --datasets wine --splits 1 --model gist-tabswift",
        "train --arch tabswift --set stages=[{steps=1,tables_per_group=1}] --workers 0 --no-scores",
        "variance gist-tabswift --rows 64 --pairs 2",
    ],
)
def test_our_models_need_only_the_scientific_stack(run, command):
    absent = ["arff", "catboost", "lightgbm", "openml", "openpyxl", "optuna", "tensorboardX", "xgboost"]
    script = f"import sys; sys.modules |= dict.fromkeys({absent}); import gistbench.cli.main as m; sys.exit(m.main())"
    finished = run(sys.executable, "-c", script, *command.split())
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("flags", ["--model xgboost", "synthetic --datasets tree-59 --model lightgbm"])
def test_what_needs_xgboost_says_how_to_get_it(cli, monkeypatch, tmp_path, flags):
    monkeypatch.setenv("GISTBENCH_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "xgboost", None)
    monkeypatch.setattr(XGBoost, "distributions", ("xgboost-absent",))
    status, _, err = cli("run", *flags.split(), "--results", tmp_path / "results")
    assert (status, "pip install xgboost" in err) == (2, True)


@pytest.mark.parametrize("arms", [{"blobs": "own_generator.py:blobs"}, {"theirs": "tabicl_prior.py:tables"}], ids=min)
def test_the_examples_train_together(run, site, tmp_path, arms):
    if "theirs" in arms:
        pytest.importorskip("tabicl")
        arms = {"blobs": "own_generator.py:blobs"} | arms
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    short = "stages = [{steps = 2, tables_per_group = 1, min_rows = 64, max_rows = 64}]"
    flags = ["--arch", "own_network.py:Neighbours", "--loss", "own_loss.py:focal", "--out", "run"]
    flags += ["--no-scores", "--workers=0"]
    flags += [f"--set={change}" for change in (short, "max_features=6", "sizes.width=12", "arm.gaps=0.2")]
    trained = run(site / "bin" / "gistbench", "train", *(f"--arm={name}={file}" for name, file in arms.items()), *flags)
    assert trained.returncode == 0, trained.stderr
    finals = sorted((tmp_path / "run" / "final").iterdir())
    assert [read_card(file).arm for file in finals] == list(arms)
    X, y = load_iris(return_X_y=True)
    model = GistClassifier(finals[0], arch=f"{tmp_path / 'own_network.py'}:Neighbours")
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.75


@pytest.mark.parametrize(
    "command", ["", "experiment", "run", "report", "train", "variance", "predict", "prior", "models", "fetch"]
)
def test_help_loads_no_heavy_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "gistbench", *command.split(), "--help"]
    shown = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "numpy", "pandas", "sklearn"}


def test_a_report_loads_nothing_that_only_models_and_figures_need():
    arguments = [sys.executable, "-X", "importtime", "-m", "gistbench", "report", "--bundled", "--table", "paired"]
    shown = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "pandas" in imported
    assert not imported & {"torch", "sklearn", "scipy.stats", "matplotlib", "numba"}
