"""GistClassifier beside tabicl.TabICLClassifier, with the same weights, members, context rows and threads.

    python benchmarks/estimator_speed.py [--model gist-tabicl-v1 | --paper-size] [--members 8] [--shape 700x20 ...]

Each line is a fresh process (Linux only) that is warmed up on a small table first. On one thread times are CPU time,
which other work on the machine disturbs least. Memory is the whole process's peak.
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from sklearn.datasets import make_classification
from tabicl import TabICLClassifier
from tabicl._model.tabicl import TabICL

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
    "kv_cache": {"kv_cache": True},
}
QUERY_SHARE = 0.3


def write_for_peer(ours: Path, theirs: Path) -> None:
    network, _ = load_checkpoint(ours)
    config = {name: getattr(network.config, size) for size, name in SIZE_NAMES.items()}
    config |= {"row_nhead": network.config.n_heads, "row_rope_interleaved": False}
    torch.save({"config": config, "state_dict": TabICL(**config).state_dict() | network.state_dict()}, theirs)


def measure(make: Callable, n_rows: int, n_features: int, threads: int, n_single: int) -> tuple[float, float, float]:
    """Seconds to fit and predict, seconds for one more row, and the peak memory in MiB."""
    torch.set_num_threads(threads)
    clock = time.process_time if threads == 1 else time.perf_counter
    X, y = make_classification(n_rows + int(QUERY_SHARE * n_rows), n_features, random_state=0)
    make(n_estimators=2).fit(X[:150, :4], y[:150]).predict_proba(X[:20, :4])
    start = clock()
    classifier = make().fit(X[:n_rows], y[:n_rows])
    classifier.predict_proba(X[n_rows:])
    whole, single = clock() - start, []
    for row in range(n_single):
        start = clock()
        classifier.predict_proba(X[-1 - row][None])
        single.append(clock() - start)
    return whole, statistics.median(single or [float("nan")]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(function: Callable, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def write_paper_size(path: Path) -> None:
    save_checkpoint(path, build_network("tabicl", {}), ModelCard("tabicl", {}))


def compare(ours: Path, theirs: Path, shape: str, members: int, threads: int) -> None:
    n_rows, n_features = map(int, shape.split("x"))
    shared = {"n_estimators": members, "device": "cpu"}
    make = partial(GistClassifier, ours, max_context=n_rows, preprocessing="reference", **shared)
    whole, single, memory = in_new_process(measure, make, n_rows, n_features, threads, 15)
    print(f"{shape:>9} {'gistbench':31} {whole:7.2f} s {'':7} {1e3 * single:9.1f} ms {'':8} {memory:6.0f} MiB")
    for name, settings in PEER_SETTINGS.items():
        make = partial(TabICLClassifier, model_path=theirs, allow_auto_download=False, **shared, **settings)
        n_single = {"default": 1, "kv_cache": 15}.get(name, 0)
        their_whole, their_single, memory = in_new_process(measure, make, n_rows, n_features, threads, n_single)
        one_row = f"{1e3 * their_single:9.1f} ms {their_single / single:7.1f}x" if n_single else ""
        fit = f"{their_whole:7.2f} s {their_whole / whole:6.1f}x"
        print(f"{shape:>9} tabicl, {name:23} {fit} {one_row:21} {memory:6.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="gist-tabicl-v1")
    parser.add_argument("--paper-size", action="store_true", help="untrained weights of the paper's size instead")
    parser.add_argument("--members", type=int, default=8)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shape", action="append", help="ROWSxFEATURES of the training table")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder) / "ours.safetensors" if args.paper_size else locate_checkpoint(args.model)
        theirs = Path(folder) / "theirs.ckpt"
        # Apart from this process, whose memory and threads every measurement would inherit.
        if args.paper_size:
            in_new_process(write_paper_size, ours)
        in_new_process(write_for_peer, ours, theirs)
        print(f"{'table':>9} {'':31} {'fit and predict':>17} {'one more row':>21} {'peak':>10}", flush=True)
        for shape in args.shape or ["700x20", "3000x20", "10000x50"]:
            compare(ours, theirs, shape, args.members, args.threads)


if __name__ == "__main__":
    main()
