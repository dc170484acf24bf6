"""A network answers a value beyond all those of its context as it would the last of them. A trend goes on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gistbench.estimator.scaling import finite_range

# A slope counts from this many standard errors on.
EVIDENCE = 3.0
# The share of the rows, at either end of a column, whose slope is checked against that of all.
END_SHARE = 1 / 3
MIN_ROWS, MIN_VALUES = 9, 5
# In widths of the column. Between these a trend fades out: a value so far off is more likely a code or a slip.
REACH = (4.0, 8.0)
# Of what a cubic explains, the share that a line does. Between these a wave gives way to a trend.
STRAIGHT = (0.7, 0.85)
MAX_COLUMNS = 200


@dataclass(frozen=True)
class Trend:
    columns: np.ndarray
    # 2 x columns: their least and greatest values, and what the target changes by for each width beyond those.
    ends: np.ndarray
    slopes: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray, is_measured: np.ndarray) -> Self:
        """Only measured columns have trends, but all are controlled for."""
        ends = np.stack(finite_range(X))
        used = np.flatnonzero(ends[0] < ends[1])
        U = np.where(np.isfinite(X[:, used]), _places(X[:, used], ends[:, used]), np.nan)
        U = np.nan_to_num(U - np.nanmean(U, axis=0))
        Z, y = U / U.std(axis=0), y - y.mean()
        best = np.argsort(-np.abs(y @ Z))[: min(MAX_COLUMNS, len(y) // 2)]
        used, U, Z = used[best], U[:, best], Z[:, best]
        inverse = np.linalg.inv(Z.T @ Z + 1e-3 * np.eye(len(used)))
        fitted = inverse @ (y @ Z)
        rest = y - Z @ fitted
        errors = np.sqrt(inverse.diagonal() * (rest @ rest) / max(1, len(y) - len(used) - 1))
        found = {
            used[at]: _end_slopes(U[:, at], rest, fitted[at] / U[:, at].std()) * (1 - (error / fitted[at]) ** 2)
            for at, error in enumerate(EVIDENCE * errors)
            if len(y) >= MIN_ROWS and is_measured[used[at]] and abs(fitted[at]) > error
            if len(np.unique(U[:, at])) >= MIN_VALUES
        }
        columns = np.array(list(found), np.int64)
        return cls(columns, ends[:, columns], np.reshape(list(found.values()), (-1, 2)).T)

    def __call__(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows drawn into the range, and what that takes from their target."""
        places = np.nan_to_num(_places(X[:, self.columns], self.ends))
        beyond = np.stack([places.clip(max=0), places.clip(min=1) - 1])
        inside = X.copy()
        inside[:, self.columns] = X[:, self.columns].clip(*self.ends)
        faded = beyond.clip(-REACH[1], REACH[1]) * np.interp(np.abs(beyond), REACH, (1, 0))
        return inside, (faded * self.slopes[:, None]).sum(axis=(0, 2))


def _places(X: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """0 at the least value and 1 at the greatest. Halves cannot overflow."""
    with np.errstate(over="ignore"):
        return (X / 2 - ends[0] / 2) / (ends[1] / 2 - ends[0] / 2)


def _end_slopes(x: np.ndarray, rest: np.ndarray, slope: float) -> np.ndarray:
    """Where the target plainly flattens or steepens toward an end, that slope, between none and twice the whole's."""
    curved = np.polynomial.Polynomial.fit(x, rest, 3)(x).var()
    straight = np.var(slope * x) / (np.var(slope * x) + max(0, curved - 2 * rest.var() / len(x)))
    slopes, order = np.full(2, slope * np.interp(straight, STRAIGHT, (0, 1))), np.argsort(x)
    for end, rows in enumerate((order, order[::-1])):
        rows = rows[: int(END_SHARE * len(x))]
        along, left = x[rows] - x[rows].mean(), rest[rows] - rest[rows].mean()
        if np.ptp(along) > 0:
            bend = along @ left / (along @ along)
            if abs(bend) > EVIDENCE * np.sqrt(np.var(left - bend * along) / (along @ along)):
                slopes[end] *= np.clip(1 + bend / slope, 0, 2)
    return slopes
