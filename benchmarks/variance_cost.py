"""What `gistbench variance` spends on one table, beside a training pass over the same table in the same run.

Run: OMP_NUM_THREADS=1 python benchmarks/variance_cost.py [--arch ARCH ...] [--rows N ...] [--features N ...]
"""

import argparse
import resource
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import torch

from analysis.variance.gradients import GradientMeter
from analysis.variance.tasks import Episode, draw_episode, population_for
from gistbench.models.architectures import ARCHITECTURES, build_network, find_architecture
from gistbench.models.card import ModelCard
from gistbench.models.network import Network
from training.recipe import preset_recipe
from training.train import table_losses

# The middles of the quarters of the compact presets' log-uniform law of features.
TYPICAL_FEATURES = [3, 9, 23, 62]


def training_pass(network: Network, episode: Episode) -> None:
    X, y_context, targets, n_classes = map(torch.from_numpy, episode.batch)
    table_losses(network(X, y_context), targets, n_classes).sum().backward()


def mean_seconds(work: Callable[[Episode], object], episodes: list[Episode]) -> float:
    started = time.process_time()
    for episode in episodes:
        work(episode)
    return (time.process_time() - started) / len(episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", nargs="+", default=list(ARCHITECTURES))
    parser.add_argument("--preset", default="cpu")
    parser.add_argument("--rows", nargs="+", type=int, default=[256, 1024])
    parser.add_argument("--features", nargs="+", type=int, default=TYPICAL_FEATURES)
    parser.add_argument("--alone", action="store_true", help="skip the training pass, whose memory would be the peak")
    args = parser.parse_args()
    print(
        "| Network | Rows | CPU seconds a table | Times a training pass | Peak memory so far (GB) |\n"
        + "|---" * 5
        + "|"
    )
    for arch, n_rows in product(args.arch, args.rows):
        network = build_network(arch, preset_recipe(find_architecture(arch), args.preset).sizes)
        population = population_for(ModelCard(arch, {}), "tractable", n_rows, None, 0)
        episodes = [draw_episode(replace(population, min_features=n, max_features=n), 0, 0) for n in args.features]
        meter = GradientMeter(network, torch.device("cpu"))
        ours = mean_seconds(partial(meter.of_table, predict=False), episodes)
        ratio = "-" if args.alone else f"{ours / mean_seconds(partial(training_pass, network), episodes):.1f}"
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"| {arch} | {n_rows:,} | {ours:.2f} | {ratio} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    main()
