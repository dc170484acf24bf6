"""The evidence for the estimator's defaults: geometric mean errors on `starter` and on synthetic tables.

python benchmarks/estimator_defaults.py [MODEL]
"""

import argparse
import time
import warnings
from statistics import geometric_mean

from tuning_tables import error, long_splits, rare_class_splits, starter_splits

from gistbench import GistClassifier

SETTINGS = [
    {"preprocessing": "reference", "max_context": 1024},
    {"max_context": 1024},
    {"max_context": 2048},
    {"max_context": 4096},
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="gist-tabicl-v1")
    model = parser.parse_args().model
    warnings.simplefilter("ignore")
    groups = {"starter": list(starter_splits()), "long": list(long_splits()), "rare": list(rare_class_splits())}
    for settings in SETTINGS:
        classifier, began = GistClassifier(model, **settings), time.process_time()
        errors = {
            name: geometric_mean(error(y_new, classifier.fit(X, y).predict_proba(new)) for _, X, new, y, y_new in group)
            for name, group in groups.items()
        }
        scores = ", ".join(f"{name} {value:.4f}" for name, value in errors.items())
        print(f"{settings}: {scores}; {time.process_time() - began:.0f} CPU seconds", flush=True)
