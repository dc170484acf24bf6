"""Tables a second beside tabicl's own trainer: the same network, shapes and cores, generation included, no reuse.

    pip install wandb transformers    # tabicl's trainer imports both; neither is used
    python benchmarks/training_speed.py [--steps 16] [--rows 256] [--device cpu]

Both train one TabICL of the `cpu` preset's size. On a GPU it also prints the share of our time that the GPU was busy.
"""

import argparse
import contextlib
import io
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from gistbench.models.architectures import find_architecture
from gistbench.models.conversion.tabicl import SIZE_NAMES
from gistbench.models.tabicl import TabICL, TabICLConfig
from prior.arms import parse_arm
from prior.config import PriorConfig
from training.data import feed
from training.hardware import start_hardware
from training.recipe import Recipe, Stage
from training.run_folder import Run, RunFolder
from training.train import Learner

SIZES = TabICL.compact_sizes["cpu"]
GROUPS, TABLES_PER_GROUP = 2, 4
# Enough to start the generator processes and to use up what they made meanwhile.
WARM_UP_STEPS = 5


def tables_a_second(step: Callable[[], object], n_steps: int, warm_up: int = WARM_UP_STEPS) -> float:
    for _ in range(warm_up):
        step()
    began = time.perf_counter()
    for _ in range(n_steps):
        step()
    return n_steps * GROUPS * TABLES_PER_GROUP / (time.perf_counter() - began)


def gpu_busy_share(step: Callable[[], object], n_steps: int) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds = n_steps * GROUPS * TABLES_PER_GROUP / tables_a_second(step, n_steps, warm_up=0)
    return sum(event.self_device_time_total for event in profile.key_averages()) / 1e6 / seconds


def ours(n_rows: int, n_steps: int, device: torch.device) -> float:
    stage = Stage(10**6, GROUPS, TABLES_PER_GROUP, n_rows, n_rows, 0.3, 0.9, 1e-3, warm_up=0, decay=0)
    recipe = replace(Recipe("tabicl", SIZES, (stage,)), few_shapes=True)
    run = Run(RunFolder(Path("never-written")), recipe, find_architecture("tabicl"), [parse_arm("gist", PriorConfig())])
    with start_hardware(device, None, compiled=False) as hardware, hardware.arm_threads(1) as threads:
        learner = Learner(run, run.arms[0], 0, hardware)
        with contextlib.closing(feed(recipe, run.arms, 0, 0, hardware.n_workers)) as steps:

            def step() -> None:
                threads.submit(learner.update, next(steps)[0]).result()

            speed = tables_a_second(step, n_steps)
            if device.type == "cuda":
                print(f"The GPU was busy {gpu_busy_share(step, n_steps):.0%} of the time.")
    return speed


def theirs(n_rows: int, n_steps: int, device: torch.device) -> float:
    from tabicl.train._run import Trainer
    from tabicl.train._train_config import build_parser

    config = TabICLConfig(**SIZES)
    flags = {name: getattr(config, size) for size, name in SIZE_NAMES.items()} | {
        "row_nhead": config.n_heads,
        "row_rope_interleaved": False,
        "col_affine": False,
        "col_feature_group": "same",
        "col_target_aware": True,
        "col_ssmax": True,
        "icl_ssmax": True,
        "device": device,
        "muon": True,
        "ignore_d": True,
        "batch_size": GROUPS * TABLES_PER_GROUP,
        "micro_batch_size": TABLES_PER_GROUP,
        "batch_size_per_gp": TABLES_PER_GROUP,
        "prior_type": "graph_scm",
        "filter_unpredictable_datasets": True,
        "filter_unpredictable_graphs": True,
        "max_seq_len": n_rows,
        "min_features": 1,
        "max_features": 100,
        "min_train_size": 0.3,
        "max_train_size": 0.9,
        "n_jobs": os.cpu_count(),
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        arguments = [f"--{name}={value}" for name, value in (flags | {"checkpoint_dir": folder}).items()]
        trainer = Trainer(build_parser().parse_args(arguments))
        batches = iter(trainer.dataloader)
        return tables_a_second(lambda: trainer.run_batch(next(batches)), n_steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--device", type=torch.device, default="cpu")
    args = parser.parse_args()
    mine, peer = (trainer(args.rows, args.steps, args.device) for trainer in (ours, theirs))
    print(f"Tables a second: {mine:.1f} against tabicl's {peer:.2f}, or {mine / peer:.1f}x")
