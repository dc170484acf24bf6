"""The error on split 0 of TabArena's own default RealMLP, in its own pipeline, on local data and one CPU core.

It tells a fault in `realmlp-bagged` from what seeds, hardware and a copy of the data do to a published score.
Needs the `tabarena` and `neural` extras. Run: python benchmarks/official_realmlp.py DATA_DIR DATASET [DATASET ...]
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

from official_pipeline import errors_of_entry
from tabarena.models.realmlp.model import RealMLPModel
from tabarena.utils.config_utils import ConfigGenerator

from gistbench.harness.data.sources import Source
from gistbench.harness.data.suites.tabarena import TABARENA


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("datasets", nargs="+")
    args = parser.parse_args()
    source = Source(TABARENA, args.data.resolve(), args.datasets)
    without_ray = {"ag_args_ensemble": {"fold_fitting_strategy": "sequential_local"}}
    entry = ConfigGenerator(model_cls=RealMLPModel, manual_configs=[without_ray], search_space={}), 0
    for name in source.names:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            (error,) = errors_of_entry(entry, source.load(name), 1, Path(folder))
        print(f"{name}: {error:.4f}", flush=True)


if __name__ == "__main__":
    main()
