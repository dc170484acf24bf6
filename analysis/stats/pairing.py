"""Turn the two names of `--compare` into pairs of runs, by what each model says about itself."""

from dataclasses import dataclass

import pandas as pd

from analysis.wording import listed
from gistbench._errors import UserError

_CONDITION = ["arch", "stage", "recipe", "beta"]


@dataclass(frozen=True)
class Side:
    """One method, or the runs of one arm that differ only in their training seed."""

    name: str
    runs: dict[float | None, str]  # training seed -> method
    arm: str | None = None
    arch: str | None = None
    stage: float | None = None
    recipe: str | None = None
    beta: float | None = None

    @property
    def methods(self) -> list[str]:
        return list(self.runs.values())

    def at(self, seeds: list[float | None]) -> "Side":
        runs = {seed: self.runs[seed] for seed in seeds}
        name = next(iter(runs.values())) if len(runs) == 1 else self.name
        return Side(name, runs, self.arm, self.arch, self.stage, self.recipe, self.beta)


@dataclass(frozen=True)
class Pair:
    """`b` is judged against `a`, seed by seed."""

    a: Side
    b: Side
    unused: tuple[str, ...] = ()  # runs whose seed the other side lacks

    @property
    def methods(self) -> list[str]:
        return [*self.a.methods, *self.b.methods]

    def warnings(self) -> list[str]:
        a, b = self.a, self.b
        notes = []
        if a.arm and b.arm:
            differences = {
                "architectures": a.arch != b.arch,
                f"recipes ({a.recipe} and {b.recipe})": a.recipe != b.recipe,
                "training stages": a.stage != b.stage,
                "training seeds": list(a.runs) != list(b.runs),
            }
            if found := [what for what, differs in differences.items() if differs]:
                notes.append(
                    f"{a.name} and {b.name} are not a matched pair: their {' and '.join(found)} differ, "
                    "which may explain any gap."
                )
        if self.unused:
            notes.append(f"Not compared, for want of a partner with the same training seed: {listed(self.unused)}.")
        return notes


def method_side(methods: pd.DataFrame, method: str) -> Side:
    about = {key: None if pd.isna(value) else value for key, value in methods.loc[method].items()}
    return Side(method, {about["train_seed"]: method}, about["arm"], **{key: about[key] for key in _CONDITION})


def arm_sides(methods: pd.DataFrame, arm: str) -> list[Side]:
    members = methods[methods["arm"] == arm]
    sides = []
    for _, group in members.groupby(_CONDITION, dropna=False):
        twins = group.index[group["train_seed"].duplicated(keep=False)]
        if len(twins):
            raise UserError(
                f"{listed(twins)} share an arm, a recipe and a training seed, so they cannot be paired by arm.\n"
                "Keep one with --model, or give --compare two methods."
            )
        singles = [method_side(methods, method) for method in group.sort_values("train_seed").index]
        first = singles[0]
        varying = [key for key in _CONDITION[1:] if members[key].nunique() > 1 and getattr(first, key) is not None]
        details = [f"{key} {getattr(first, key):{'.8' if key == 'recipe' else 'g'}}" for key in varying]
        name = f"{arm} {first.arch}" + (f" ({', '.join(details)})" if details else "")
        runs = {seed: method for single in singles for seed, method in single.runs.items()}
        sides.append(Side(name, runs, arm, first.arch, first.stage, first.recipe, first.beta).at(list(runs)))
    return sides


def find_pairs(methods: pd.DataFrame, a: str, b: str) -> list[Pair]:
    """Two arms pair within an architecture, a stage and a recipe. A method meets every side of an arm."""
    arms = set(methods["arm"].dropna())
    if not {a, b} <= arms | set(methods.index):
        return []
    controls, treated = (arm_sides(methods, name) if name in arms else [method_side(methods, name)] for name in (a, b))
    if not {a, b} <= arms:
        return [Pair(control, side) for side in treated for control in controls]
    pairs = []
    for side in treated:
        peers = [control for control in controls if control.arch == side.arch]
        # The closest controls there are; `Pair.warnings` speaks up where they are not a true match.
        distances = [_distance(control, side) for control in peers]
        pairs += [by_seed(peer, side) for peer, far in zip(peers, distances, strict=True) if far == min(distances)]
    return pairs


def _distance(a: Side, b: Side) -> tuple[bool, bool, bool]:
    return a.stage != b.stage, a.recipe != b.recipe, None not in (a.beta, b.beta) and a.beta != b.beta


def by_seed(a: Side, b: Side) -> Pair:
    if common := [seed for seed in a.runs if seed in b.runs]:
        kept = a.at(common), b.at(common)
    else:
        # Runs that share no seed are independent, so any pairing of them gives a valid interval.
        count = min(len(a.runs), len(b.runs))
        kept = a.at(list(a.runs)[:count]), b.at(list(b.runs)[:count])
    used = [*kept[0].methods, *kept[1].methods]
    return Pair(*kept, unused=tuple(method for method in [*a.methods, *b.methods] if method not in used))
