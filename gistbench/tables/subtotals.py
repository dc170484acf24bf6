"""Rows that sum up others, anywhere in a file. A label makes a row a suspect, and its numbers convict it."""

import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from gistbench._errors import UserError
from gistbench.tables.notation import is_number, parse_number, possible_marks

# Fewer numbers than these add up to the next one by chance.
FEWEST_TERMS = 5
_KINDS = {
    "subtotal": r"sub[- ]?totals?|grand total|sous-total|zwischensumme|subtotaal",
    "total": r"totals?|sum|summe|gesamt|totale|totaal",
    "mean": r"average|mean|avg",
}
_LABELS = {kind: re.compile(rf"^\W*(?:{words})\b|\b(?:{words})\W*$", re.IGNORECASE) for kind, words in _KINDS.items()}
_HINT = re.compile(r"tota|sum|gesamt|av(?:g|erage)|mean")


def subtotal_rows(
    path: Path,
    cells: pd.DataFrame,
    measured: list[str],
    last: pd.Index,
    like: pd.DataFrame | None,
    text: Collection[str],
) -> pd.Index:
    """Refuses suspects that their numbers neither convict nor clear, unless they are among the `last` rows."""
    words = [name for name in cells if name not in measured]
    families = list(
        _labelled(cells, [name for name in dict.fromkeys([cells.columns[0], *words]) if name not in text], like)
    )
    # A label in another language, or none, goes with blanks where the other rows have words.
    is_bare = (cells[words].to_numpy() != "").sum(axis=1) <= (len(words) > 1)
    if words and 0 < is_bare.mean() <= 1 / 3:
        families.append((None, "total", is_bare))
    if not families:
        return cells.index[:0]
    numbers = np.array([_numbers(cells[name]) for name in measured]).reshape(-1, len(cells)).T
    is_total = np.zeros(len(cells), bool)
    for name, kind, is_suspect in families:
        others = [rows for column, each, rows in families if column is not None and (column == name or each != "mean")]
        is_term = ~np.any([is_suspect, *others], axis=0)
        proven = np.flatnonzero(is_suspect)[_sum_up(numbers, is_suspect, is_term, kind == "mean")]
        is_total[proven] = True
        if name is None:
            continue
        is_total |= cells[name].isin(cells[name].iloc[proven]).to_numpy()
        # Blank in each of these rows, and in hardly any other.
        is_blank = cells.to_numpy() == ""
        has_holes = (is_blank[is_suspect].all(axis=0) & (is_blank[is_term].sum(axis=0) <= 0.05 * is_term.sum())).any()
        if kind == "subtotal" and (len(proven) or has_holes):
            is_total |= is_suspect
        doubtful = cells[name][is_suspect & ~is_total].drop(last, errors="ignore")
        is_plain = is_suspect.sum() > 1 or (kind == "total" and doubtful.str.isalpha().all())
        if len(doubtful) and (kind == "subtotal" or (has_holes and is_plain)):
            raise UserError(
                f"{path}, line {doubtful.index[0]}: {doubtful.iloc[0]!r} looks like a row of totals, but its numbers "
                f"do not add up. Remove such rows, or give --text {shlex.quote(name)} if they are data."
            )
    return cells.index[is_total]


def _labelled(
    cells: pd.DataFrame, names: list[str], like: pd.DataFrame | None
) -> Iterator[tuple[str | None, str, np.ndarray]]:
    """Each column's suspects of each kind. A word of the training table is no label."""
    for name in names:
        distinct = [cell for cell in cells[name].unique() if isinstance(cell, str) and len(cell) <= 50]
        if not _HINT.search("\n".join(distinct).lower()):
            continue
        known = set() if like is None or name not in like else set(like[name].dropna())
        for kind, pattern in _LABELS.items():
            if labels := {cell for cell in distinct if cell not in known and pattern.search(cell)}:
                known |= labels
                yield name, kind, cells[name].isin(labels).to_numpy()


def _numbers(cells: pd.Series) -> np.ndarray:
    """NaN for anything else."""
    marks = possible_marks([cell for cell in map(str, cells[:200]) if is_number(cell)]) or "."
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, copy=True)
    is_unread = np.isnan(numbers) | ("." not in marks)
    codes, unread = pd.factorize(cells[is_unread].astype(str))
    parsed = [parse_number(cell, marks[0]) if marks[0] in possible_marks([cell]) else np.nan for cell in unread]
    numbers[is_unread] = np.array(parsed)[codes]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _sum_up(numbers: np.ndarray, is_suspect: np.ndarray, is_term: np.ndarray, is_mean: bool) -> np.ndarray:
    """Which suspects hold the sum or mean of the rows up to their neighbour, in columns where most of them do."""
    claimed, terms = numbers[is_suspect], np.where(is_term[:, None], numbers, np.nan)

    def by_block(values: np.ndarray, how: str) -> np.ndarray:
        blocks = pd.DataFrame(values).groupby(is_suspect.cumsum())
        return blocks.agg(how).reindex(range(len(claimed) + 1)).to_numpy(np.float64)

    # The slack allows for rounding.
    if is_mean:
        # A trend or an outlier makes a whole column's spread so wide that any row would pass for a mean.
        summary, slack = by_block(terms, "mean"), 0.05 * by_block(terms, "std")
    else:
        # Terms of both signs may sum to little, however many there are.
        summary = by_block(terms, "sum")
        slack = 1e-3 * np.fmax(np.abs(summary), np.sqrt(by_block(np.square(terms), "sum")))
    counts, is_proven = by_block(np.abs(terms) > 0, "sum"), np.zeros(len(claimed), bool)
    # The block above each suspect, and the block below.
    for side in (slice(-1), slice(1, None)):
        fits, n_nonzero = (np.abs(claimed - summary[side]) < slack[side]) & (is_mean | (claimed != 0)), counts[side]
        is_telling = fits & (n_nonzero > 1)
        columns = is_telling.mean(axis=0) > 0.5
        is_broad = 2 * columns.sum() > (~np.isnan(claimed)).any(axis=0).sum() or (len(claimed) > 2 and not is_mean)
        is_long = not is_mean and (is_telling & (n_nonzero >= FEWEST_TERMS))[:, columns].any()
        if is_broad and (is_long or is_telling[:, columns].sum() > 2):
            is_proven |= fits[:, columns].all(axis=1) | (is_telling[:, columns].sum(axis=1) > 1)
    return is_proven
