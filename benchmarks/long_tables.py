"""Score the shipped petrels and the classifiers of studies on long tables, and store the scores in docs/results.

    python benchmarks/long_tables.py STUDY [STUDY ...] --tables FOLDER [--jobs N] [--device D] [--out DIR]

FOLDER holds each of designs.LONG_TABLES as NAME.parquet, with its class in `target`. trials.py has trained the models,
under the same --out. Each is scored as `screen` scores it, with one member, on the first fold of `gistbench run FILE`.
"""

import subprocess
import sys
from pathlib import Path

from designs import LONG_TABLES, STUDIES
from trials import STORED, folder_of, parser_of

from gistbench import load_results
from gistbench.experiment.plan import RUNS
from gistbench.harness.results.experiments import run_label

if __name__ == "__main__":
    parser = parser_of(__doc__, STUDIES)
    parser.add_argument("--tables", type=Path, required=True, metavar="FOLDER")
    args = parser.parse_args()
    models, results = ["hard-petrel", "gist-petrel"], args.out / "long"
    for design in map(STUDIES.get, args.studies):
        labels = [run_label(name, seed) for name in design.variants for seed in design.seeds]
        models += [f"{label}={folder_of(design, args.out) / RUNS / label}" for label in labels]
    flags = ["--target=target", "--splits=1", "--members=1", "--no-probabilities", f"--results={results}"]
    flags += [f"--jobs={args.jobs or 1}", f"--device={args.device}", *(f"--model={model}" for model in models)]
    for name in LONG_TABLES:
        subprocess.run([sys.executable, "-m", "gistbench", "run", args.tables / f"{name}.parquet", *flags], check=True)
    scores = load_results(results).assign(suite="long", datasets_official=len(LONG_TABLES))
    scores.to_parquet(STORED / "long-petrel.parquet", index=False, compression="zstd")
