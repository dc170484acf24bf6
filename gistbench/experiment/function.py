"""`gistbench.experiment`, for Python."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from gistbench._errors import UserError
from gistbench.experiment.budget import Wishes
from gistbench.experiment.conduct import Means, conduct
from gistbench.experiment.findings import Findings
from gistbench.experiment.variants import DEFAULT_TASK, Question


def experiment(
    arms: str | Sequence[str],
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    one_at_a_time: bool = False,
    minutes: float = 30,
    seeds: int | None = None,
    first_seed: int = 0,
    arch: str | None = None,
    init: str | os.PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    suites: str | Sequence[str] = (),
    task: str = DEFAULT_TASK,
    splits: int | None = None,
    milestones: int | None = None,
    metric: str | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    device: str = "auto",
    out: str | os.PathLike | None = None,
    verbose: bool = True,
) -> Findings:
    """Train matched variants over several seeds, score them, and judge each against the first.

    Parameters
    ----------
    arms : str or list of str
        "hard", "gist", "channel" or "label=file.py:function".
    vary : dict, optional
        Settings with the values to compare, such as `{"beta": [0.15, 0.3]}`.
    settings : dict, optional
        Settings for all variants, as `--set` gives them: `{"steps": 500, "sizes.solvers": "ak"}`.
    one_at_a_time, minutes, seeds, first_seed, arch, init, suites, task, splits, milestones, metric
        As the flags of `gistbench experiment`.
    jobs, ray, device, out
        Likewise.
    verbose : bool
        Print the report.

    Returns
    -------
    Findings
        With `verdicts`, `comparisons`, `results`, `left_out` and `folder`.
    """
    started = time.monotonic()
    if not (isinstance(minutes, Real) and 0 < float(minutes) < float("inf")):
        raise UserError(f"minutes must be a positive number; got {minutes!r}.")
    counts = (("seeds", seeds, 1), ("splits", splits, 1), ("milestones", milestones, 0), ("jobs", jobs, 1))
    for name, count, least in (*counts, ("first_seed", first_seed, 0)):
        if count is not None and not (isinstance(count, Integral) and int(count) >= least):
            raise UserError(f"{name} must be a whole number of at least {least}; got {count!r}.")
    if metric not in (None, "auc", "log-loss"):
        raise UserError(f"metric must be 'auc' or 'log-loss'; got {metric!r}.")
    question = Question(
        _as_list(arms),
        {name: _as_list(values) for name, values in (vary or {}).items()},
        {**(settings or {}), **({"arch": arch} if arch else {})},
        None if init is None else os.fspath(init),
        task,
        bool(one_at_a_time),
        int(first_seed or 0),
    )
    wishes = Wishes(*(None if count is None else int(count) for count in (seeds, splits, milestones)))
    folder = None if out is None else Path(out).expanduser()
    means = Means(float(minutes), started, jobs, ray, device)
    findings = conduct(question, means, wishes, _as_list(suites), folder, metric)
    if verbose:
        print(findings, end="")
    return findings


def _as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
