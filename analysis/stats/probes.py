"""What each dose of a probe costs a method, and on which probes two methods differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from analysis.stats.inference import ALPHA, Estimate, estimate_mean
from analysis.stats.pairing import Pair
from analysis.stats.scores import Scores, Shared
from gistbench._probes import PROBES, dataset_name, table_of

# Past chance a log loss has no bound, and one such table must not hide all the others.
WORST_SHARE = 2


@dataclass(frozen=True)
class Response:
    """One side on one probe. Errors are shares of chance's, which a dose may change too.

    Losses are differences of these, where a verdict takes ratios. Doses drive errors towards chance, so by a ratio the
    better of two methods would seem to suffer more from everything.
    """

    errors: np.ndarray  # doses by runs by tables

    @property
    def n_tables(self) -> int:
        return self.errors.shape[2]

    @property
    def losses(self) -> np.ndarray:
        """Against no dose, on the same table and with the same run."""
        return self.errors - self.errors[0]


def whole_tables(shared: Shared, probe: str) -> list[str]:
    """Those that are complete at every dose, with a known error of chance."""
    complete = set(shared.datasets["chance_error"].dropna().index.get_level_values("dataset"))
    tables = sorted(set(map(table_of, complete)))
    return [each for each in tables if all(dataset_name(each, probe, dose) in complete for dose in PROBES[probe].doses)]


def response(shared: Shared, runs: Sequence[str], probe: str) -> Response:
    shares = shared.means[list(runs)].div(shared.datasets["chance_error"], axis=0).clip(upper=WORST_SHARE)
    by_dataset, tables = shares.droplevel("suite").T, whole_tables(shared, probe)
    names = [[dataset_name(table, probe, dose) for table in tables] for dose in PROBES[probe].doses]
    return Response(np.stack([by_dataset[at_dose].to_numpy() for at_dose in names]))


def responses(scores: Scores, sides: Mapping[str, Sequence[str]]) -> dict[tuple[str, str], Response]:
    """By probe and side, on the tables that the sides share. One that cannot do a probe at all holds back no other."""
    views: dict[tuple[str, ...], Shared] = {(name,): scores.shared(runs) for name, runs in sides.items()}
    found: dict[tuple[str, str], Response] = {}
    for probe in PROBES:
        able = tuple(name for name in sides if whole_tables(views[name,], probe))
        if able and able not in views:
            views[able] = scores.shared(run for name in able for run in sides[name])
        if able and whole_tables(views[able], probe):
            found |= {(probe, name): response(views[able], sides[name], probe) for name in able}
    return found


@dataclass(frozen=True)
class Contrast:
    """A pair on one probe. `excess` is how much more `b` loses than `a`, as a mean over the doses.

    At the full dose alone, a method that fails at once would look like one that holds out until the last.
    """

    pair: Pair
    probe: str
    a: Response
    b: Response
    excess: Estimate

    @property
    def is_detected(self) -> bool:
        return self.excess.p_value < ALPHA


def contrasts(family: Sequence[tuple[Pair, Shared]]) -> list[Contrast]:
    """Every probe of every pair, with Bonferroni's correction for all of them at once."""
    found = []
    for pair, shared in family:
        for probe in PROBES:
            if len(whole_tables(shared, probe)) > 1:
                a, b = (response(shared, side.methods, probe) for side in (pair.a, pair.b))
                found.append(Contrast(pair, probe, a, b, estimate_mean((b.losses - a.losses)[1:].mean(axis=0))))
    return [replace(each, excess=replace(each.excess, correction=len(found))) for each in found]
