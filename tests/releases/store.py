"""Store what a user of a release would have on disk, with what that release answers. The tests hold later code to it.

    cd EMPTY_FOLDER && PYTHONPATH=CHECKOUT_OF_THE_RELEASE python CHECKOUT/tests/releases/store.py

Only the way that training is interrupted reaches past the public names, and it is written for release 0.1.0.
"""

import contextlib
import gzip
import io
import json
import os
import pickle
import shutil
import signal
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench import GistClassifier, load_results, make_model, read_table
from gistbench.cli.main import main

SHIPPED = [f"{arm}-{arch}" for arm in ("hard", "gist") for arch in ("tabswift", "tabicl", "tabpfn")]
CHECKPOINT = "run/checkpoints/0000000/gist-tabswift.safetensors"
STOP_AT_STEP = 3

RECIPE = """\
max_features = 4
reuse = 2
mixed_precision = false
sizes = { width = 8, n_blocks = 1, n_heads = 2, n_registers = 1 }
stages = [
    { steps = 6, groups_per_step = 2, tables_per_group = 2, min_rows = 64, max_rows = 64 },
    { steps = 2, tables_per_group = 1, min_rows = 64, max_rows = 96 },
]
"""

ARM = """\
from dataclasses import replace

from gistbench import sample_task


def smoothed(config, seed, n_rows, n_context, n_features, n_classes):
    task = sample_task(replace(config, arm="hard"), seed, n_rows, n_context, n_features, n_classes)
    return replace(task, targets=0.9 * task.targets + 0.1 / task.targets.shape[1])


smoothed.reusable = True
"""

FACTORIES = """\
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression


def logistic():
    return LogisticRegression(max_iter=1000)


def frequencies():
    return DummyClassifier()


frequencies.takes = "raw"
"""


def command(line):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(line.split()) in (0, 128 + signal.SIGTERM), line
    return output.getvalue()


def mixed_table(n_rows=72):
    rng = np.random.default_rng(0)
    size, city = rng.normal(size=n_rows).round(2), rng.choice(["Lyon", "Bern", "Graz", ""], n_rows)
    score = size + (city == "Bern") + rng.normal(scale=0.5, size=n_rows)
    return pd.DataFrame(
        {
            "size": np.where(rng.random(n_rows) < 0.1, np.nan, size),
            "income": rng.lognormal(8, 2, n_rows).round(),
            "city": city,
            "member": rng.choice(["yes", "no"], n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=n_rows), "D"),
            "grade": np.array(["low", "middle", "top"])[np.digitize(score, [-0.3, 0.7])],
        }
    )


def store_run():
    from training.learner import Learner

    arms = "--arm hard --arm gist --arm smooth=smoothing.py:smoothed"
    train = f"train --arch tabswift {arms} --config tiny.toml --device cpu --workers 1 --no-scores"
    update = Learner.update

    def interrupted(learner, batches):
        if learner.step + 1 == STOP_AT_STEP:
            Learner.update = update
            os.kill(os.getpid(), signal.SIGTERM)
        return update(learner, batches)

    Learner.update = interrupted
    command(f"{train} --out run")
    command(f"{train} --out whole")
    losses = {file.stem: pd.read_csv(file).to_dict("list") for file in sorted(Path("whole/losses").iterdir())}
    shutil.rmtree("whole")
    return {"command": f"{train} --out run", "losses": losses}


def store_dataset(table):
    """A tiny table in the place of one of TabArena's, since only suites that are downloaded enter the store."""
    folder = Path(tempfile.mkdtemp(), "credit-g")
    folder.mkdir()
    table = table.assign(good_or_bad_customer=np.where(table["grade"] == "low", "bad", "good"))
    table.drop(columns="grade").to_parquet(folder / "data.parquet")
    rows = np.arange(len(table))
    splits = [pd.DataFrame({"repeat": repeat, "fold": rows // (repeat + 1) % 3, "row": rows}) for repeat in range(10)]
    pd.concat(splits).to_parquet(folder / "splits.parquet")
    command(f"fetch tabarena --from {folder.parent}")
    shutil.rmtree(folder.parent)


def store_results():
    models = "--model gist-tabswift --model lightgbm --model mine.py:logistic"
    commands = [
        f"run starter --datasets hepatitis --splits 2 {models}",
        f"run tabarena --datasets credit-g --splits 1 {models}",
        f"run table.csv --target grade --splits 1 {models}",
    ]
    for line in commands:
        command(line)
    return {"commands": commands, "frame": load_results("results").to_csv(index=False)}


def store_variance():
    command(f"variance {CHECKPOINT} --rows 64 --pairs 2 --raw --device cpu")
    return {"reduction": command("variance variance --table reduction --format csv")}


def store_estimators(X, y):
    names = ["lightgbm", "xgboost", "catboost", "random-forest", "mine.py:logistic", "mine.py:frequencies"]
    estimators = {name.rpartition(":")[2]: make_model(name) for name in names}
    estimators["lightgbm-tuned"] = make_model("lightgbm-tuned", trials=2)
    estimators["classifier"] = GistClassifier("trained.safetensors", n_estimators=2)
    estimators["checkpoint"] = make_model("trained.safetensors", members=2)
    # It holds the absolute path otherwise.
    estimators["checkpoint"].set_params(classifier__model="trained.safetensors")
    Path("estimators").mkdir()
    for name, estimator in estimators.items():
        estimator.fit(X[:64], y[:64])
        Path(f"estimators/{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(estimator), mtime=0))
    return {name: estimator.predict_proba(X[64:]).tolist() for name, estimator in estimators.items()}


def store_all():
    os.environ["GISTBENCH_CACHE"] = "cache"
    for name, text in {"tiny.toml": RECIPE, "smoothing.py": ARM, "mine.py": FACTORIES}.items():
        Path(name).write_text(text)
    mixed_table().to_csv("table.csv", index=False)
    table = read_table("table.csv")
    X, y = table.drop(columns="grade"), table["grade"]
    libraries = ["scikit-learn", "lightgbm", "xgboost-cpu", "catboost"]
    expected = {"versions": {name: version(name) for name in libraries}, "run": store_run()}
    store_dataset(table)
    expected |= {"results": store_results(), "variance": store_variance()}
    shutil.copy(f"run/saves/{STOP_AT_STEP:07d}/gist-tabswift.safetensors", "trained.safetensors")
    expected["estimators"] = store_estimators(X, y)
    Path("trained.safetensors").unlink()
    expected["shipped"] = {
        name: GistClassifier(name).fit(X[:64], y[:64]).predict_proba(X[64:]).tolist() for name in SHIPPED
    }
    Path("run/.lock").unlink()
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    store_all()
