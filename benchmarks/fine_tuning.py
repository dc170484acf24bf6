"""What fine-tuning gains: the log loss on a quarter of each table, before and after.

OMP_NUM_THREADS=1 python benchmarks/fine_tuning.py TABLE.parquet [...] --target target --steps 256
"""

import argparse
import time
from pathlib import Path

from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from gistbench import GistClassifier, read_table
from gistbench.models.catalogue import DEFAULT_MODEL

MAX_TEST_ROWS = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--target", default="target")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--steps", type=int, default=256)
    args = parser.parse_args()
    print("| Table | Rows | Pretrained | Fine-tuned | Steps kept | CPU seconds to fit |\n|---|--:|--:|--:|--:|--:|")
    for path in args.tables:
        X = read_table(path)
        y = X.pop(args.target)
        n_test = min(len(y) // 4, MAX_TEST_ROWS)
        X, X_test, y, y_test = train_test_split(X, y, test_size=n_test, stratify=y, random_state=0)
        losses = []
        for steps in (None, args.steps):
            started = time.process_time()
            classifier = GistClassifier(args.model, fine_tune_steps=steps).fit(X, y)
            seconds = time.process_time() - started
            losses.append(log_loss(y_test, classifier.predict_proba(X_test), labels=classifier.classes_))
        cells = [path.stem, f"{len(y):,}", *(f"{loss:.3f}" for loss in losses), classifier.fine_tune_steps_]
        print("|", " | ".join(map(str, [*cells, f"{seconds:.0f}"])), "|", flush=True)


if __name__ == "__main__":
    main()
