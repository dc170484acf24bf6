"""GistClassifier beside tabicl.TabICLClassifier, with the same weights, members and context rows, on one thread.

    python benchmarks/estimator_speed.py [--paper-size] [--members 8] [--shape 700x20 ...] [--rounds 3]

Times are the median CPU seconds of interleaved rounds of fit and predict, with 30% as many queries as training rows.
The two networks must give the same logits. The members are drawn otherwise, so the probabilities are only close.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import make_classification
from tabicl import TabICLClassifier
from tabicl._model.tabicl import TabICL
from threadpoolctl import threadpool_limits

from gistbench import GistClassifier
from gistbench.models.architectures import build_network
from gistbench.models.card import ModelCard
from gistbench.models.catalogue import locate_checkpoint
from gistbench.models.checkpoint import load_checkpoint, save_checkpoint
from gistbench.models.conversion.tabicl import SIZE_NAMES

PEER_SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "batch_size=1": {"batch_size": 1},
    "bfloat16, batch_size=1": {"use_amp": True, "batch_size": 1},
}
MAX_GAP = 0.05
FIRST_ANSWER = """
from sklearn.datasets import make_classification
from {package} import {name}
X, y = make_classification(260, 10, random_state=0)
{name}(**{settings}).fit(X[:200], y[:200]).predict_proba(X[200:])
"""


def write_for_peer(ours: Path, theirs: Path) -> None:
    network, _ = load_checkpoint(ours)
    config = {name: getattr(network.config, size) for size, name in SIZE_NAMES.items()}
    config |= {"row_nhead": network.config.n_heads, "row_rope_interleaved": False}
    torch.save({"config": config, "state_dict": TabICL(**config).state_dict() | network.state_dict()}, theirs)


def compare(title: str, tasks: dict[str, Callable[[], object]], rounds: int) -> None:
    """The first task is ours."""

    def seconds(task: Callable[[], object]) -> float:
        start = time.process_time() + sum(os.times()[2:4])
        task()
        return time.process_time() + sum(os.times()[2:4]) - start

    times = [statistics.median(own) for own in zip(*(map(seconds, tasks.values()) for _ in range(rounds)), strict=True)]
    for name, own in zip(tasks, times, strict=True):
        print(f"{title:24} {name:32} {own:8.3f} s {own / times[0]:6.1f}x", flush=True)


def time_shape(shape: str, ours: dict[str, Any], theirs: dict[str, Any], rounds: int) -> None:
    n_rows, n_columns = map(int, shape.split("x"))
    X, y = make_classification(int(1.3 * n_rows), n_columns, random_state=0)
    makers = {"gistbench": partial(GistClassifier, **ours)}
    makers |= {f"tabicl, {name}": partial(TabICLClassifier, **theirs, **own) for name, own in PEER_SETTINGS.items()}

    answers = {}

    def fit_and_predict(name: str) -> None:
        answers[name] = makers[name]().fit(X[:n_rows], y[:n_rows]).predict_proba(X[n_rows:])

    for make in makers.values():
        make(n_estimators=1).fit(X[:130], y[:130]).predict_proba(X[130:140])
    compare(shape, {name: partial(fit_and_predict, name) for name in makers}, rounds)
    peer, (network, _) = makers["tabicl, default"]().fit(X[:130], y[:130]), load_checkpoint(Path(ours["model"]))
    rows, labels = torch.tensor(X[None], dtype=torch.float32), torch.tensor(y[None, :n_rows])
    with torch.inference_mode():
        expected = peer.model_(rows, labels.float(), inference_config=peer.inference_config_)
        torch.testing.assert_close(network(rows, labels)[..., :2], expected, atol=1e-3, rtol=0)
    gap = np.abs(answers["gistbench"] - answers["tabicl, default"]).mean()
    print(f"{shape:24} the logits agree, and the probabilities differ by {gap:.4f} on average")
    assert gap < MAX_GAP


def time_cold_start(ours: dict[str, Any], theirs: dict[str, Any], folder: str, rounds: int) -> None:
    def first_answer(kind: type, settings: dict[str, Any], is_compiled: bool = True) -> None:
        code = FIRST_ANSWER.format(package=kind.__module__.split(".")[0], name=kind.__name__, settings=settings)
        cache = {} if is_compiled else {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
        subprocess.run([sys.executable, "-c", code], env=os.environ | cache | {"OMP_NUM_THREADS": "1"}, check=True)

    tasks = {
        "gistbench": partial(first_answer, GistClassifier, ours),
        "gistbench, first after install": partial(first_answer, GistClassifier, ours, is_compiled=False),
        "tabicl": partial(first_answer, TabICLClassifier, theirs),
    }
    compare("new process, 200x10", tasks, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--paper-size", action="store_true", help="random weights of the paper's size, not gist-tabicl")
    parser.add_argument("--members", type=int, default=8)
    parser.add_argument("--shape", action="append", help="ROWSxCOLUMNS of the training table, or cold")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    threadpool_limits(1)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        our_file, their_file = locate_checkpoint("gist-tabicl"), Path(folder) / "theirs.ckpt"
        if args.paper_size:
            our_file = Path(folder) / "ours.safetensors"
            save_checkpoint(our_file, build_network("tabicl", {}), ModelCard("tabicl", {}))
        write_for_peer(our_file, their_file)
        shared = {"n_estimators": args.members, "device": "cpu"}
        ours = shared | {"model": str(our_file), "max_context": None, "preprocessing": "reference"}
        theirs = shared | {"model_path": str(their_file), "allow_auto_download": False}
        for shape in args.shape or ["150x6", "600x30", "2500x15", "6000x40", "cold"]:
            if shape == "cold":
                time_cold_start(ours, theirs, folder, args.rounds)
            else:
                time_shape(shape, ours, theirs, args.rounds)


if __name__ == "__main__":
    main()
