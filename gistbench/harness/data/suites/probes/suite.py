"""Which tables get which doses. Each table at each dose is a dataset with one split."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from gistbench._probes import PROBES, PROBES_SUITE, dataset_name
from gistbench._targets import CLASSES, QUANTITY, TargetKind
from gistbench.harness.data.dataset import Dataset
from gistbench.harness.data.suite import FLOAT32_SCORING, Suite
from gistbench.harness.data.suites.probes.doses import CHANGES
from gistbench.harness.data.suites.probes.planted import PLANTS, planted
from gistbench.harness.data.suites.probes.sample import DECIMALS, Draws, Sample
from gistbench.harness.data.suites.screen import SCREEN, evenly_spread

N_TRAIN, N_TEST, MOST_COLUMNS, FEWEST_VALUES = PROBES["short context"].doses[0], 300, 8, 5
# Those of `screen` with 700 rows, six columns that `undosed` keeps, and at most ten classes, none under 8%, on which a
# linear model or a random forest has under 60% of the error of class frequencies, or 80% of the mean's.
TABLES: dict[TargetKind, tuple[str, ...]] = {
    CLASSES: (
        "botswana",
        "cells",
        "city_weather",
        "computers",
        "credit_card",
        "email",
        "home_owners",
        "landsat",
        "library_card",
        "nhefs",
        "orange_juice",
        "pen_digits",
        "segment",
        "spambase",
    ),
    QUANTITY: (
        "baseball_wins",
        "bike_rentals",
        "check_times",
        "chicago_riders",
        "college_graduation",
        "community_crime",
        "flight_delays",
        "grinnell_houses",
        "hotel_rates",
        "izmir_weather",
        "pitch_speed",
        "violent_crime",
    ),
}


class Treatment(NamedTuple):
    kind: TargetKind
    table: str
    probe: str
    dose: int


def _treatments(kind: TargetKind) -> Iterator[Treatment]:
    """A table at a time, so that a run cut short leaves whole curves."""
    changes = [probe for probe in CHANGES if (kind, probe) != (QUANTITY, "imbalance")]
    probed = [(table, probe) for table in TABLES[kind] for probe in changes]
    for probe, plant in PLANTS.items():
        probed += [(f"{plant.rule.__name__}_{kind}_{number}", probe) for number in range(plant.n_tables)]
    return (Treatment(kind, table, probe, dose) for table, probe in probed for dose in PROBES[probe].doses)


TREATMENTS = {dataset_name(each.table, each.probe, each.dose): each for kind in TABLES for each in _treatments(kind)}


@cache
def undosed(table: str) -> Sample:
    """Its first few columns of numbers without gaps, standardised: so every dose applies, and is the only change."""
    dataset = SCREEN.obtain(table)
    numbers = dataset.X.select_dtypes("number").dropna(axis=1)
    X = numbers.loc[:, numbers.nunique() >= FEWEST_VALUES].to_numpy()[:, :MOST_COLUMNS]
    X, rows = ((X - X.mean(axis=0)) / X.std(axis=0)).round(DECIMALS), evenly_spread(dataset.y)
    return Sample(X, dataset.y, dataset.classes, rows[: 2 * N_TRAIN], rows[2 * N_TRAIN :], N_TRAIN, N_TEST)


def _dosed(kind: TargetKind, table: str, probe: str, dose: int) -> Sample:
    after, draws = PROBES[probe].after, Draws(f"{table} {probe}")
    if probe in PLANTS:
        return planted(probe, dose, kind, draws)
    start = _dosed(kind, table, *after) if after else undosed(table)
    return start if dose == PROBES[probe].doses[0] else CHANGES[probe](start, dose, draws)


def make(name: str) -> Dataset:
    return _dosed(*TREATMENTS[name]).as_dataset(name)


def _one_split_each(kind: TargetKind) -> dict[str, int]:
    return {name: 1 for name, treatment in TREATMENTS.items() if treatment.kind == kind}


PROBING = Suite(
    PROBES_SUITE, _one_split_each(CLASSES), FLOAT32_SCORING, make, regression_splits=_one_split_each(QUANTITY)
)
