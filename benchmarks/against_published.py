"""Each method's error on split 0 of TabArena over that of published methods, as a geometric mean over datasets.

    python benchmarks/against_published.py PUBLISHED_PARQUET [RESULTS ...]

The Parquet file is TabArena-Lite's `results_per_split`. Without RESULTS, the scores that ship in the package are used.
Every method is set against tuned CatBoost, and a default or bagged baseline also against its published default.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench import load_results
from gistbench.cli.report import BUNDLED

TUNED_CATBOOST = "CAT (tuned)"
DEFAULTS = {
    "catboost": "CAT (default)",
    "lightgbm": "GBM (default)",
    "xgboost": "XGB (default)",
    "random-forest": "RF (default)",
    "realmlp": "REALMLP_GPU (default)",
    "tabm": "TABM_GPU (default)",
}


def first_split(results: pd.DataFrame) -> pd.DataFrame:
    return results[results["fold"] == 0].pivot(index="dataset", columns="method", values="metric_error")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("published", type=Path)
    parser.add_argument("results", type=Path, nargs="*")
    args = parser.parse_args()
    results = load_results(args.results or BUNDLED)
    ours = first_split(results[results["suite"] == "tabarena"])
    published = first_split(pd.read_parquet(args.published).query("not imputed"))
    rows = {}
    for method, errors in ours.items():
        gaps = np.log(errors / published[TUNED_CATBOOST]).dropna()
        rows[method] = {"datasets": len(gaps), "over tuned CatBoost": np.exp(gaps.mean())}
        if default := DEFAULTS.get(method.removesuffix("-bagged")):
            ratios = (errors / published[default]).dropna()
            rows[method] |= {"over its default": np.exp(np.log(ratios).mean())}
            rows[method] |= {"least": ratios.min(), "median": ratios.median(), "most": ratios.max()}
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
