"""The minutes and tables that a training run needs to reach a fixed score: a shipped model's error on `screen`.

    gistbench train --arch swiftlet --arm gist --minutes 10 --milestones 10 --no-scores --out runs/race
    python benchmarks/learning_speed.py runs/race/checkpoints [--target gist-tabicl-v1] [--results DIR]

Any checkpoints will do. Each is scored on split 0 with one member, and the target with the estimator's defaults. The
minutes are the model's own, with its share of making tables.
"""

import argparse
from pathlib import Path

import numpy as np

from gistbench import load_results
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suites.screen import SCREEN
from gistbench.harness.methods.method import Options
from gistbench.harness.running.plan import Scope
from gistbench.harness.running.runner import score_models

# Keeps a table that is solved from ruling the geometric mean.
ERROR_FLOOR = 0.01


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--target", default="gist-tabicl-v1")
    parser.add_argument("--results", type=Path, default=Path("results", "learning-speed"))
    args = parser.parse_args()
    # The target takes minutes, so it waits until the checkpoints' paths are known to be good.
    for models, options in ((args.checkpoints, Options(members=1)), ([f"target={args.target}"], Options())):
        score_models(models, Source(SCREEN), args.results, Scope(n_splits=1), options, in_process=True)

    results = load_results(args.results)
    errors = np.log(results.pivot(index="dataset", columns="method", values="metric_error").clip(lower=ERROR_FLOOR))
    ratios = errors.sub(errors.pop("target"), axis=0)
    curve = (
        results.groupby("method")[["tables_seen", "train_seconds"]].first().drop("target").sort_values("tables_seen")
    )
    curve = curve.assign(minutes=curve.pop("train_seconds") / 60, over_target=np.exp(ratios.mean()))
    curve["error_of_change"] = ratios.sub(ratios[curve.index[0]], axis=0).sem()
    print(curve.round(3).to_string())
    if (reached := curve[curve["over_target"] <= 1]).empty:
        print(f"No checkpoint reaches {args.target}.")
    else:
        first = reached.iloc[0]
        print(f"{args.target} is reached after {first['minutes']:.1f} minutes and {first['tables_seen']:,.0f} tables.")


if __name__ == "__main__":
    main()
