"""The time to fit `tabm` on a CPU, over that with pytabkit's own forward pass, for a fixed number of epochs.

Needs the `neural` extra. Run: OMP_NUM_THREADS=1 python benchmarks/tabm_speed.py
"""

import time
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pandas as pd

from gistbench.harness.methods.baselines import tabm, tabm_on_cpu

N_ROWS, SETTINGS = 3000, {"n_epochs": 3, "batch_size": 256}
# How many columns of numbers, and the levels of each column of categories.
TABLES = {"numbers": (20, []), "few levels": (5, [6] * 15), "many levels": (5, [500] * 4)}


def seconds_to_fit(X: pd.DataFrame, y: np.ndarray) -> float:
    start = time.perf_counter()
    tabm.TabM(SETTINGS, device="cpu").fit(X, y)
    return time.perf_counter() - start


def main() -> None:
    rng = np.random.default_rng(0)
    for name, (n_numbers, levels) in TABLES.items():
        columns = [
            *rng.normal(size=(n_numbers, N_ROWS)),
            *(pd.Categorical(rng.integers(n, size=N_ROWS)) for n in levels),
        ]
        X, y = pd.DataFrame({f"x{n}": column for n, column in enumerate(columns)}), rng.integers(2, size=N_ROWS)
        seconds_to_fit(X[:200], y[:200])  # pays for the imports
        with mock.patch.object(tabm, "_network_for_cpu", nullcontext):
            peer = seconds_to_fit(X, y)
        with mock.patch.object(tabm_on_cpu, "has_fast_bfloat16", lambda device: False):
            in_float32 = seconds_to_fit(X, y)
        ours = seconds_to_fit(X, y)
        print(f"{name}: {ours / peer:.2f} of pytabkit's {peer:.0f} s; {in_float32 / peer:.2f} in float32", flush=True)


if __name__ == "__main__":
    main()
