"""The default model's error and CPU time on your tables, beside other methods' in the same run.

    OMP_NUM_THREADS=1 python benchmarks/default_cost.py TABLE ... [--model NAME ...] [--plot FILE]

Each table's class is in `target`, and a third of its rows are held out. Errors are 1 - AUC, or log loss beyond two
classes. The last rows are geometric means over the tables, as ratios to the first peer.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.model_selection import train_test_split

from gistbench import make_model
from gistbench.harness.data.suite import FLOAT32_SCORING
from gistbench.models.catalogue import DEFAULT_MODEL

# Keeps a table that is solved from ruling the geometric mean.
ERROR_FLOOR = 0.005


def measure(name: str, table: pd.DataFrame) -> dict[str, float]:
    y = pd.factorize(table["target"], sort=True)[0]
    X, X_new, y, y_new = train_test_split(table.drop(columns="target"), y, test_size=1 / 3, stratify=y, random_state=0)
    model, began = make_model(name), time.process_time()
    probabilities = model.fit(X, y).predict_proba(X_new)
    return {"seconds": time.process_time() - began, "error": FLOAT32_SCORING.error(y_new, probabilities)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--model", nargs="+", default=["gist-tabicl-v1", "lightgbm", "random-forest"])
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    names, tables = [*args.model, DEFAULT_MODEL], {path.stem: pd.read_parquet(path) for path in args.tables}
    for name in names:  # The first fit loads libraries and compiled code.
        measure(name, min(tables.values(), key=len))
    found = pd.DataFrame({(key, name): measure(name, table) for key, table in tables.items() for name in names}).T
    print(found.unstack().round(4).to_string())
    means = np.exp(np.log(found.assign(error=found["error"].clip(lower=ERROR_FLOOR))).groupby(level=1).mean())
    print((means / means.loc[names[0]]).round(3).to_string())
    if args.plot:
        figure = Figure(figsize=(5.5, 3.2), layout="constrained")
        axes = figure.subplots()
        axes.scatter(means["seconds"], means["error"])
        for name, point in means.iterrows():
            axes.annotate(name, tuple(point), xytext=(0, 6), textcoords="offset points", ha="center")
        axes.set(xscale="log", xlabel="CPU seconds to fit and predict", ylabel="error")
        axes.margins(0.2)
        figure.savefig(args.plot, dpi=110)


if __name__ == "__main__":
    main()
