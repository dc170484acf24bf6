"""A run's last losses on held-out synthetic tasks, and each arm's change from Hard with a 95% interval over seeds.

    python benchmarks/held_out_losses.py RUN            # prints the table
    python benchmarks/held_out_losses.py RUN --save CSV # also keeps the losses, and CSV can then stand in for RUN

Every model meets the same tasks, so the interval covers training seeds and not the draw of those tasks.
"""

import argparse
from pathlib import Path

import pandas as pd
from scipy import stats

from gistbench.models.card import read_card
from training.run_folder import RunFolder

LOSSES = ["held_out_hard", "held_out_gist"]


def last_losses(run: Path) -> pd.DataFrame:
    rows = []
    for checkpoint in sorted(run.glob("final/*.safetensors")):
        card, scores = read_card(checkpoint), pd.read_csv(RunFolder(run).table_file("scores", checkpoint.stem))
        last = scores.set_index("step").loc[card.step, LOSSES]
        rows.append({"arm": card.arm, "beta": card.beta, "train_seed": card.train_seed, **last})
    return pd.DataFrame(rows)


def summary(losses: pd.DataFrame) -> pd.DataFrame:
    hard, rows = losses[losses["arm"] == "hard"].set_index("train_seed"), []
    for (arm, beta), models in losses.set_index("train_seed").groupby(["arm", "beta"], dropna=False):
        row = {"arm": arm, "beta": beta}
        for loss in LOSSES:
            row[loss] = f"{models[loss].mean():.4f}"
            if arm != "hard":
                changes = (models[loss] - hard[loss]).dropna()
                row[loss] += f", {changes.mean():+.4f}"
                if len(changes) > 1:
                    row[loss] += " [{:+.4f}, {:+.4f}]".format(*stats.ttest_1samp(changes, 0).confidence_interval())
        rows.append(row)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--save", type=Path)
    args = parser.parse_args()
    losses = last_losses(args.run) if args.run.is_dir() else pd.read_csv(args.run)
    if args.save:
        losses.to_csv(args.save, index=False)
    print(summary(losses).to_string(index=False, na_rep=""))
