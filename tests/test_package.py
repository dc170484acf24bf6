"""The package as a user gets it: built from its sdist, installed outside the checkout, among the user's own files."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gistbench import __version__, load_results
from gistbench.models.card import read_card

ROOT = Path(__file__).parents[1]
OWN_ARM = """
import numpy as np
from gistbench import Task

def planes(config, seed, n_rows, n_context, n_features, n_classes):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    p = 1 / (1 + np.exp(-X @ rng.normal(size=n_features)))
    return Task(X, (rng.random(n_rows) < p).astype(int), n_context, np.c_[1 - p, p], kind="terminal")
"""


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
    assert set(weights) == {f"{arm}-{arch}" for arm in ("hard", "gist") for arch in ("tabswift", "tabicl", "tabpfn")}
    assert sum(weights.values()) < 36 * 2**20
    assert {"gistbench/py.typed", "gistbench/bundled/tabarena.parquet"} <= set(sizes)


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


def test_an_arm_of_the_users_trains(run, site, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_ARM)
    short = "stages = [{steps = 2, min_rows = 64, max_rows = 64}]"
    flags = ["--arch", "tabswift", "--set", "reuse=1", "--set", short, "--no-scores", "--out", "run"]
    trained = run(site / "bin" / "gistbench", "train", "--arm", "planes=mine.py:planes", *flags)
    assert trained.returncode == 0, trained.stderr
    assert read_card(tmp_path / "run" / "final" / "planes-tabswift.safetensors").arm == "planes"


@pytest.mark.parametrize("command", ["", "run", "report", "train", "variance", "predict", "prior", "models", "fetch"])
def test_help_loads_no_heavy_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "gistbench", *command.split(), "--help"]
    shown = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "numpy", "pandas", "sklearn"}
