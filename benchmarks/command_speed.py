"""CPU seconds of each command and public function, from a new process, beside the peer where there is one.

Needs bencheval. Run: python benchmarks/command_speed.py TABARENA_DIR PUBLISHED.parquet [--only REGEX]
"""

import argparse
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from gistbench.harness.data.records import digest_of
from gistbench.harness.results.store import DatasetRequest, Outcome, ResultStore, RunRequest

TABLES = {"small": "credit-g", "long": "GiveMeSomeCredit", "words": "Diabetes130US"}
# As in TabArena.
SPLITS = [30] * 12 + [9] * 26
# It costs nothing, so the time is the command's own.
DUMMY = "--model sklearn.dummy:DummyClassifier"
# OUT is a new folder each time, and a name that starts with @ is an input.
COMMANDS = [
    "--help",
    "models",
    "fetch tabarena --from @tabarena --datasets credit-g",
    "fetch tabarena --from @tabarena --datasets GiveMeSomeCredit,Diabetes130US",
    "run starter --model gist-petrel --splits 1 --results @stored",
    "run starter --model gist-petrel --splits 1 --results OUT",
    f"run screen {DUMMY} --splits 1 --results OUT",
    *(f"run @{name}.csv --target target {DUMMY} --results OUT" for name in (*TABLES, "wide")),
    "predict @small.csv @small.csv --target target",
    f"predict @long.csv @long.csv --target target {DUMMY}",
    *(f"report --bundled --format {style}" for style in ("text", "latex", "html")),
    *(f"report --results @published --compare 'CAT (default)' 'CAT (tuned)' --format {s}" for s in ("text", "html")),
    *(f"report --results @methods-{n} --compare method-0 method-1" for n in (25, 100)),
    "train --arch petrel --set stages.1.steps=2 --no-scores --workers 0 --out OUT",
    "experiment hard gist --set steps=4 --seeds 1 --suite starter --splits 1 --jobs 1 --out OUT",
    "variance gist-petrel --rows 128 --pairs 2 --results OUT",
    "prior show --output OUT.png",
    "prior audit --tasks 30 --output OUT.png",
    "prior compare hard gist --against starter --tasks 20 --output OUT.png",
]
BENCHEVAL = (
    "import pandas as pd; from bencheval.evaluator import BenchmarkEvaluator; R = pd.read_parquet('@{}'); "
    "R = R[['method', 'dataset', 'fold', 'metric_error']]; "
    "B = BenchmarkEvaluator(task_col='dataset', seed_column='fold', columns_to_agg_extra=None)"
)
# What is done once, and the call; then the same for each peer.
FUNCTIONS = [
    *(
        [
            ("", f"g.read_table('@{name}.csv')"),
            *(("import pandas as pd", f"pd.read_csv('@{name}.csv', engine='{each}')") for each in ("c", "pyarrow")),
        ]
        for name in (*TABLES, "wide")
    ),
    *(
        [
            (f"import pandas as pd; R = pd.read_parquet('@{name}').iloc[:, :8]", f"g.{ours}  # {name}"),
            (BENCHEVAL.format(name), peer),
        ]
        for name, pair in (("published", ("CAT (default)", "CAT (tuned)")), ("100.parquet", ("method-0", "method-1")))
        for ours, peer in (
            ("leaderboard(R)", "B.leaderboard(R, elo_kwargs={'BOOTSTRAP_ROUNDS': 200})"),
            (f"paired_comparison(R, *{pair})", f"B.leaderboard(R[R.method.isin({pair})], include_elo=False)"),
        )
    ),
    *([("", f"g.load_results('@{name}')")] for name in ("stored", "methods-25", "methods-100")),
    [("R = g.load_results('@stored')", "g.load_predictions(R)")],
    *([("", f"g.make_model('{name}')")] for name in ("gist-petrel", "catboost")),
    *([[("", "g.tabarena_model('gist-petrel')")]] if find_spec("tabarena") else []),
    *([("", f"g.sample_task(g.PriorConfig(), seed=0, n_rows={n})")] for n in (256, 8192)),
    *(
        [(f"import numpy as np; p = np.random.default_rng(0).dirichlet([1] * 4, {n}); c = np.eye(4)", f"{call}  # {n}")]
        for n in (256, 65536)
        for call in ("g.calibrate_noise(p, c, beta=0.15)", "g.channel_posterior(p, c, p, 0.5)")
    ),
    *(
        [("t = g.read_table('@small.csv'); y = t.pop('age_years')" + extra, f"g.{name}().fit(t, y).predict(t)")]
        for name, extra in (("GistClassifier", " > 35"), ("GistRegressor", ""))
    ),
]
# Prints the seconds up to the end of the first call, imports included, and those of a second call.
PROGRAM = (
    "import gistbench as g, time\n{}\n{call}\ncold = time.process_time()\n{call}\n"
    "print(cold, time.process_time() - cold)"
)


def write_inputs(folder: Path, tabarena: Path) -> None:
    index = pd.read_csv(tabarena / "index.csv", index_col=0)
    for size, name in TABLES.items():
        table = pd.read_parquet(tabarena / name / "data.parquet")
        table.rename(columns={index.loc[name, "target"]: "target"}).to_csv(folder / f"{size}.csv", index=False)
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2000)).round(4)).add_prefix("gene")
    wide.assign(target=np.arange(300) % 3 == 0).to_csv(folder / "wide.csv", index=False)
    # A throwaway store need not survive a power cut.
    with patch("os.fsync"):
        for n_methods in (25, 100):
            scores = write_store(ResultStore(folder / f"methods-{n_methods}"), n_methods)
    scores.to_parquet(folder / "100.parquet")


def write_store(store: ResultStore, n_methods: int) -> pd.DataFrame:
    """Made-up scores, which are also returned."""
    datasets = [
        DatasetRequest(f"table-{k}", [digest_of([k, fold]) for fold in range(n)], n, "binary", 1000, 10, 2, "iid")
        for k, n in enumerate(SPLITS)
    ]
    rows, rng = [], np.random.default_rng(0)
    for number in range(n_methods):
        label, digest, skill = f"method-{number}", digest_of(number), rng.normal(0, 0.1)
        store.write_method(digest, {"identity": {}, "card": None, "n_parameters": None})
        store.write_run(RunRequest("tabarena", len(datasets), {label: digest}, datasets))
        for dataset in datasets:
            errors = 0.15 * np.exp(rng.normal(skill, 0.1) + rng.normal(0, 0.05, len(dataset.tasks)))
            for fold, (task, error) in enumerate(zip(dataset.tasks, errors.tolist(), strict=True)):
                store.write_outcome(Outcome(digest, task, None, error, 0.02, 1.0 + number, 0.1))
                rows.append((label, dataset.name, fold, "binary", error))
    return pd.DataFrame(rows, columns=["method", "dataset", "fold", "problem_type", "metric_error"])


def python(arguments: list[str], inputs: dict[str, Path]) -> tuple[float, str]:
    """The CPU seconds of the process and its children, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        words = [re.sub(r"@([\w.-]+)", lambda name: str(inputs[name[1]]), word) for word in arguments]
        variables = os.environ | {"OMP_NUM_THREADS": "1", "GISTBENCH_CACHE": str(inputs["cache"])}
        if "fetch" in words:
            variables["GISTBENCH_CACHE"] = folder
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run([sys.executable, *words], cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tabarena", type=Path)
    parser.add_argument("published", type=Path, help="TabArena's results for each split")
    parser.add_argument("--only", default="", help="time the lines that match this")
    parser.add_argument("--inputs", type=Path, default=Path("command-speed"), help="they are made once, and kept here")
    args = parser.parse_args()
    folder = args.inputs.resolve()
    given = {"tabarena": args.tabarena.resolve(), "published": args.published.resolve()}
    names = re.findall(r"@([\w.-]+)", repr([COMMANDS, FUNCTIONS]))
    inputs = {name: folder / name for name in (*names, "cache")} | given
    if not folder.exists():
        folder.mkdir(parents=True)
        write_inputs(folder, args.tabarena)
        # These store results, index them and compile kernels, none of which happens twice.
        for command in (command for command in COMMANDS if re.search("@stored|@methods|prior show", command)):
            python(["-m", "gistbench", *shlex.split(command)], inputs)
    for command in (command for command in COMMANDS if re.search(args.only, command)):
        print(f"{python(['-m', 'gistbench', *shlex.split(command)], inputs)[0]:6.2f}  {command}", flush=True)
    print("  cold    warm  (a peer's time over ours)")
    for sides in (sides for sides in FUNCTIONS if re.search(args.only, sides[0][1])):
        times = []
        for setup, call in sides:
            printed = python(["-c", PROGRAM.format(setup, call=call)], inputs)[1]
            times.append(np.array(printed.split()[-2:], float))
            ratios = "  ({:.2f} cold, {:.2f} warm)".format(*times[-1] / times[0]) if times[1:] else ""
            print("{:6.2f} {:7.3f}".format(*times[-1]), "  " * bool(ratios), call + ratios, flush=True)


if __name__ == "__main__":
    main()
