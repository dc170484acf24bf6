"""What BeyondArena does to the columns of each split before any model sees them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

N_SUMMARIES = 50
NUMBER_SUMMARIES = ("mean", "std", "min", "max", "last")
OTHER_SUMMARIES = ("count", "last", "nunique")
PERIODS = {"month": 12, "day": 30, "hour": 24, "weekday": 7}


@dataclass(frozen=True)
class NonIidHandling:
    """Columns are permuted, dates are expanded, and the columns that name a row's group are dropped."""

    group_on: tuple[str, ...] = ()
    # True where all rows of a group share a label. Each row then also gets summaries of its group.
    summarise_groups: bool = False
    # The column that says which row of a group is its last.
    group_time_on: str | None = None

    def apply(self, train: pd.DataFrame, test: pd.DataFrame, fold: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        order = train.columns[np.random.default_rng(fold).permutation(train.shape[1])]
        dates = [name for name in order if train[name].dtype.kind == "M" and name not in self.group_on]
        with_hours = {name: bool((train[name].dropna() != train[name].dropna().dt.normalize()).any()) for name in dates}
        train, test = (_with_date_parts(table[order], with_hours) for table in (train, test))
        chosen = self._most_varied(train) if self.summarise_groups else []
        return self._without_groups(train, chosen), self._without_groups(test, chosen)

    def _grouped(self, table: pd.DataFrame) -> pd.api.typing.DataFrameGroupBy:
        # As in the benchmark, a date has been expanded by now, and so orders nothing.
        if self.group_time_on in table:
            table = table.sort_values(self.group_time_on, kind="stable")
        return table.groupby(list(self.group_on), observed=True)

    def _most_varied(self, train: pd.DataFrame) -> list[tuple[str, str]]:
        groups, ranked = self._grouped(train), []
        for name in train.columns.drop(list(self.group_on)):
            for summary in NUMBER_SUMMARIES if pd.api.types.is_numeric_dtype(train[name]) else OTHER_SUMMARIES:
                values = groups[name].transform(summary)
                if not pd.api.types.is_numeric_dtype(values):
                    values = values.astype("category").cat.codes.where(values.notna())
                # In a fixed row order, equal columns tie exactly and their names decide.
                variance = np.nan_to_num(values.sort_index().var(), nan=-1)
                ranked.append((-variance, f"{name}_{summary}", name, summary))
        return [(name, summary) for _, _, name, summary in sorted(ranked)[:N_SUMMARIES]]

    def _without_groups(self, table: pd.DataFrame, chosen: list[tuple[str, str]]) -> pd.DataFrame:
        features = table.drop(columns=list(self.group_on))
        if not chosen:
            return features
        groups = self._grouped(table)
        return features.join(pd.DataFrame({f"{name} {how}": groups[name].transform(how) for name, how in chosen}))


def _with_date_parts(table: pd.DataFrame, with_hours: dict[str, bool]) -> pd.DataFrame:
    """The features of skrub's `DatetimeEncoder(add_weekday=True, periodic_encoding="circular")`."""
    parts = {}
    for name, has_hours in with_hours.items():
        dates = table[name].dt
        parts[f"{name} year"] = dates.year
        parts[f"{name} seconds"] = (table[name] - pd.Timestamp(0)).dt.total_seconds()
        for unit, period in PERIODS.items():
            if unit != "hour" or has_hours:
                angle = 2 * np.pi * (dates.day_of_week + 1 if unit == "weekday" else getattr(dates, unit)) / period
                parts[f"{name} {unit} sin"], parts[f"{name} {unit} cos"] = np.sin(angle), np.cos(angle)
    return table.drop(columns=list(with_hours)).join(pd.DataFrame(parts, table.index, dtype=np.float64))
