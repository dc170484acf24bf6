"""What fine-tuning gains: the log loss on a quarter of each table, before and after.

    OMP_NUM_THREADS=1 python benchmarks/fine_tuning.py TABLE.parquet [...] [--steps 256 | --seconds 60]

`--learning-rate` and `--episode-rows` try other values of the estimator's constants.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from gistbench import GistClassifier, read_table
from gistbench.estimator import fine_tuning
from gistbench.models.catalogue import DEFAULT_MODEL

MAX_TEST_ROWS = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--target", default="target")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    limits = parser.add_mutually_exclusive_group()
    limits.add_argument("--steps", type=int, default=256)
    limits.add_argument("--seconds", type=float)
    parser.add_argument("--learning-rate", type=float, default=fine_tuning.LEARNING_RATE)
    parser.add_argument("--episode-rows", type=int, default=fine_tuning.EPISODE_ROWS)
    args = parser.parse_args()
    fine_tuning.LEARNING_RATE, fine_tuning.EPISODE_ROWS = args.learning_rate, args.episode_rows
    limit = {"fine_tune_steps": args.steps} if args.seconds is None else {"fine_tune": args.seconds}
    print("| Table | Rows | Pretrained | Fine-tuned | Steps kept | CPU seconds to fit |\n|---|--:|--:|--:|--:|--:|")
    ratios = []
    for path in args.tables:
        X = read_table(path)
        y = X.pop(args.target)
        n_test = min(len(y) // 4, MAX_TEST_ROWS)
        X, X_test, y, y_test = train_test_split(X, y, test_size=n_test, stratify=y, random_state=0)
        losses = []
        for parameters in ({}, limit):
            started = time.process_time()
            classifier = GistClassifier(args.model, **parameters).fit(X, y)
            seconds = time.process_time() - started
            losses.append(log_loss(y_test, classifier.predict_proba(X_test), labels=classifier.classes_))
        cells = [path.stem, f"{len(y):,}", *(f"{loss:.4f}" for loss in losses), classifier.fine_tune_steps_]
        print("|", " | ".join(map(str, [*cells, f"{seconds:.0f}"])), "|", flush=True)
        ratios.append(losses[1] / losses[0])
    print(f"\nGeometric mean of the change: {np.expm1(np.log(ratios).mean()):+.1%}")


if __name__ == "__main__":
    main()
