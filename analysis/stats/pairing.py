"""Turn two variants into pairs of runs, and say where a pair is not matched."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from analysis.stats.variants import TRAINING, VARIANT, Identity, Variant, shown
from analysis.wording import listed
from gistbench._errors import UserError

_NETWORK = {"arch", "code_digest", "network_code"}
# Settings of a recipe that come with a choice of network, or that change no result.
_OF_NETWORK = ("sizes.", "arch_code", "exact_gradients")
_WITHOUT_EFFECT = ("recompute",)


@dataclass(frozen=True)
class Side:
    """One method, or the runs of one variant that differ only in their training seed."""

    title: str
    runs: dict[float | None, Identity]  # by training seed
    is_labelled: bool = False  # the caller chose the title

    def __getitem__(self, name: str) -> Any:
        return self.first[name]

    @property
    def first(self) -> Identity:
        return next(iter(self.runs.values()))

    @property
    def name(self) -> str:
        return self.title if self.has_title else self.first.label

    @property
    def has_title(self) -> bool:
        return len(self.runs) > 1 or self.is_labelled

    @property
    def methods(self) -> list[str]:
        return [model.label for model in self.runs.values()]

    def at(self, seeds: Iterable[float | None]) -> "Side":
        return replace(self, runs={seed: self.runs[seed] for seed in seeds})


@dataclass(frozen=True)
class Pair:
    """`b` is judged against `a`, seed by seed."""

    a: Side
    b: Side
    varied: frozenset[str] = frozenset()  # the settings in which they were asked to differ
    unused: tuple[str, ...] = ()  # runs whose seed the other side lacks

    @property
    def methods(self) -> list[str]:
        return [*self.a.methods, *self.b.methods]

    @property
    def rests_on_one_seed(self) -> bool:
        """Whether two ways to train are compared, and the luck of one side's only run could be all of the gap.

        Not so for one run that is scored in two ways, nor for checkpoints of two networks, named by their labels.
        """
        a, b = self.a, self.b
        if min(len(a.runs), len(b.runs)) > 1:
            return False
        if not (a["arm"] and b["arm"]):
            # Blends, fine-tuned and imported models have no arm, but two of one network are still two runs.
            is_alike = all(a[name] == b[name] for name in ("arch", "n_parameters"))
            return bool(is_alike and a["weights"] and b["weights"] and a["weights"] != b["weights"])
        is_one_run = list(a.runs) == list(b.runs) and all(a[name] == b[name] for name in TRAINING)
        return not is_one_run and (bool(self.varied) or a["arch"] == b["arch"])

    def mismatches(self) -> list[str]:
        """All that differs between the two, other than what was asked for."""
        a, b = self.a, self.b
        found = {}
        if a["arm"] and b["arm"]:
            is_asked = self.varied & _NETWORK or (
                self.varied & {"recipe", "arch_code"} and a["arch_code"] != b["arch_code"]
            )
            found = {
                "architectures": self._differ("arch"),
                "networks' sources": a["arch"] == b["arch"] and not is_asked and any(map(self._differ, _NETWORK)),
                "arms' sources": a["arm"] == b["arm"] and self._differ("arm_code"),
                # Two methods that are named by their labels may have been chosen for just this.
                "betas": bool(self.varied) and None not in (a["beta"], b["beta"]) and self._differ("beta"),
                **self._recipes(),
                "training stages": self._differ("stage"),
                "training steps": a["recipe"] == b["recipe"] and a["stage"] == b["stage"] and self._differ("step"),
                "training seeds": list(a.runs) != list(b.runs),
            }
        if a.first.inference and b.first.inference:
            names = [name for name in a.first.inference | b.first.inference if self._differ(name)]
            found[f"inference settings ({self._contrast(names, most=len(names))})"] = bool(names)
        return [what for what, differs in found.items() if differs]

    def recipe_differences(self) -> list[str]:
        a, b = self.a.first.recipe, self.b.first.recipe
        if not (a and b) or self.a["recipe"] == self.b["recipe"]:
            return []
        names = [name for name in a | b if a.get(name) != b.get(name) and name not in _WITHOUT_EFFECT]
        # A setting that an earlier release lacked was off. But `arm.NAME` and its like may default to anything.
        return [name for name in names if a.get(name) or b.get(name) or "." in name]

    def _recipes(self) -> dict[str, bool]:
        if not self._differ("recipe"):
            return {}
        names = self.recipe_differences()
        by_network = bool(self.varied & _NETWORK)
        unasked = [name for name in names if self._differ(name) and not (by_network and name.startswith(_OF_NETWORK))]
        is_explained = not unasked and (bool(names) or by_network)
        details = f": {self._contrast(unasked)}" if unasked else ""
        return {f"recipes ({self.a['recipe']} and {self.b['recipe']}{details})": not is_explained}

    def _differ(self, name: str) -> bool:
        return name not in self.varied and self.a[name] != self.b[name]

    def _contrast(self, names: list[str], most: int = 4) -> str:
        return listed((f"{name} {shown(name, self.a[name])} and {shown(name, self.b[name])}" for name in names), most)

    def warnings(self) -> list[str]:
        both, notes = f"{self.a.name} and {self.b.name}", []
        if found := self.mismatches():
            notes.append(
                f"{both} are not a matched pair: their {' and '.join(found)} differ, which may explain any gap."
            )
        if "recipe" in self.varied and (names := self.recipe_differences()):
            notes.append(f"The recipes of {both} differ in: {self._contrast(names, most=8)}.")
        if self.unused:
            notes.append(f"Not compared, for want of a partner with the same training seed: {listed(self.unused)}.")
        return notes


def sides_of(variant: Variant) -> list[Side]:
    """Only seeds are pooled. A run that stopped short of the others is no seed of theirs."""
    groups = defaultdict(list)
    for model in sorted(variant.models, key=_place):
        groups[model.variant, model["stage"]].append(model)
    sides = []
    for models in groups.values():
        last_step = max(model["step"] or 0 for model in models)
        finished = [model for model in models if (model["step"] or 0) == last_step]
        if last_step:
            # A run's last milestone and its final model are one step of one seed. The one with more scores counts.
            finished.sort(key=lambda model: (_place(model), model["n_scores"]))
            finished = list({model["train_seed"]: model for model in finished}.values())
        seeds = [model["train_seed"] for model in finished]
        if twins := [model.label for model in finished if seeds.count(model["train_seed"]) > 1]:
            raise UserError(
                f"{listed(twins)} share an arm, a recipe and a training seed, so they cannot be paired by arm.\n"
                "Keep one with --model, or give --compare two methods."
            )
        shown_as = _as_named(variant, finished[0])
        sides.append(Side(_title(shown_as, finished[0]), dict(zip(seeds, finished, strict=True)), shown_as.is_labelled))
    return sides


def _as_named(variant: Variant, model: Identity) -> Variant:
    """However an experiment's runs were picked, they go by their variant's name."""
    if variant.is_labelled or not (variant.settings and model["variant"]):
        return variant
    kin = [each for each in variant.models if each["variant"] == model["variant"]]
    return replace(variant, name=model["variant"], models=kin, is_labelled=True)


def pools(models: Iterable[Identity], titled: Iterable[Side] = ()) -> dict[str, list[str]]:
    """By its name, the labels of each variant's seeds, and of each other method. `titled` sides lend their names."""
    every, names = list(models), {tuple(side.methods): side.name for side in titled if side.has_title}
    groups = []
    for arm in sorted({model["arm"] for model in every} - {None}):
        runs = [model for model in every if model["arm"] == arm and not model["milestone"]]
        # Runs that repeat a seed are no sample of seeds, and each is ranked by itself.
        with suppress(UserError):
            groups += [(side.name, side.methods) for side in sides_of(Variant(arm, {"arm": arm}, runs))]
    pooled = {label for _, labels in groups for label in labels}
    groups += [(model.label, [model.label]) for model in every if model.label not in pooled]
    found: dict[str, list[str]] = {}
    for own, labels in groups:
        name = next((name for runs, name in names.items() if set(runs) <= set(labels)), own)
        found[f"{name} ({labels[0]})" if name in found else name] = labels
    return dict(sorted(found.items()))


def _place(model: Identity) -> list[tuple[bool, Any]]:
    return [(model[name] is None, model[name]) for name in ("arch", "stage", "recipe", "beta", "train_seed")]


def _title(variant: Variant, model: Identity) -> str:
    """The variant's name, and what tells this group of its models from the others."""
    is_arm = list(variant.settings) == ["arm"] and not variant.is_labelled
    names = [name for name in ("stage", *VARIANT, *model.inference) if not (is_arm and name == "arch")]
    varying = [name for name in names if len({str(each[name]) for each in variant.models}) > 1]
    details = [f"{name} {shown(name, model[name])}" for name in varying if model[name] is not None]
    return variant.name + (f" {model['arch']}" if is_arm else "") + (f" ({', '.join(details)})" if details else "")


def unpooled(variant: Variant) -> list[str]:
    """Say why runs that look like more seeds of one arm are not."""
    groups = defaultdict(list)
    for side in sides_of(variant):
        groups[side["arm"], side["arch"], side["beta"], side["stage"]].append(side)
    notes = []
    for sides in groups.values():
        if len({tuple(side.runs) for side in sides}) > 1:
            found = dict.fromkeys(what for side in sides[1:] for what in Pair(sides[0], side).mismatches())
            causes = [what for what in found if what != "training seeds"] or ["records"]
            names = listed(side.name for side in sides)
            notes.append(f"{names} are not pooled as seeds: their {' and '.join(causes)} differ.")
    return notes


def find_pairs(a: Variant, b: Variant) -> list[Pair]:
    """Each side of `b` meets the closest sides of `a`. A method meets every side of the other."""
    controls, treated = sides_of(a), sides_of(b)
    if not (a.settings and b.settings):
        return [Pair(control, side) for side in treated for control in controls if control.methods != side.methods]
    # What both name alike only narrows the choice, and excuses no difference.
    varied = frozenset(name for name, _ in a.settings.items() ^ b.settings.items())
    held = {"arm", "arch"} - varied - ({"arch"} if "recipe" in varied else set())
    pairs = []
    for side in treated:
        peers = [each for each in controls if all(each[name] == side[name] for name in held)]
        candidates = [_by_seed(peer, side, varied) for peer in peers if peer.methods != side.methods]
        # `Pair.mismatches` speaks up where the closest are not a true match.
        nearest = min(map(_distance, candidates), default=None)
        pairs += [pair for pair in candidates if _distance(pair) == nearest]
    compared = {method for pair in pairs for method in pair.methods}
    return [replace(pair, unused=tuple(each for each in pair.unused if each not in compared)) for pair in pairs]


def _distance(pair: Pair) -> tuple[int, ...]:
    a, b = pair.a, pair.b
    return (
        a["stage"] != b["stage"],
        a["recipe"] != b["recipe"],
        len(pair.recipe_differences()),
        a.first.inference != b.first.inference,
        None not in (a["beta"], b["beta"]) and a["beta"] != b["beta"],
        a["arm_code"] != b["arm_code"],
    )


def _by_seed(a: Side, b: Side, varied: frozenset[str]) -> Pair:
    if common := [seed for seed in a.runs if seed in b.runs]:
        kept = a.at(common), b.at(common)
    else:
        # Runs that share no seed are independent, so any pairing of them gives a valid interval.
        count = min(len(a.runs), len(b.runs))
        kept = a.at(list(a.runs)[:count]), b.at(list(b.runs)[:count])
    used = [*kept[0].methods, *kept[1].methods]
    return Pair(*kept, varied, tuple(method for method in [*a.methods, *b.methods] if method not in used))
