"""A run's last losses on held-out synthetic tasks, and the changes between its arms with a 95% interval over seeds.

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
        card, scores = read_card(checkpoint), pd.read_csv(RunFolder(run).log_file("scores", checkpoint.stem))
        last = scores.set_index("step").loc[card.step, LOSSES]
        rows.append({"arm": card.arm, "beta": card.beta, "train_seed": card.train_seed, **last})
    return pd.DataFrame(rows)


def summary(losses: pd.DataFrame) -> pd.DataFrame:
    """Each arm against Hard, and GIST also against `channel`, which has its prior. A cell is a loss and its change."""
    names = losses["arm"] + losses["beta"].map(lambda beta: "" if pd.isna(beta) else f" {beta:g}")
    arms, rows = dict(list(losses.set_index("train_seed")[LOSSES].groupby(names.to_numpy()))), []
    for name, models in arms.items():
        for control in dict.fromkeys(["hard", name.replace("gist", "channel")]):
            if control == name or control not in arms:
                continue
            changes = (models - arms[control]).dropna()
            row = {"from": control, "to": name, "seeds": len(changes)}
            for loss in LOSSES:
                row[loss] = f"{arms[control].loc[changes.index, loss].mean():.4f} {changes[loss].mean():+.4f}"
                if len(changes) > 1:
                    low, high = stats.ttest_1samp(changes[loss], 0).confidence_interval()
                    row[loss] += f" [{low:+.4f}, {high:+.4f}]"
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
