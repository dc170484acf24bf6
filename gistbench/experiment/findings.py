"""What an experiment found. The figures are `report`'s own, from the results on the disk."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.report.contents import SHORT, TABLES, build_report
from analysis.report.document import Document
from analysis.report.formats import to_json, to_text
from analysis.report.study import Study
from analysis.stats.verdict import PairedComparison
from gistbench._probes import PROBES_SUITE
from gistbench.experiment.plan import RESULTS
from gistbench.harness.results.experiments import Experiment
from gistbench.harness.results.loading import load_results

# Those of them that the results allow.
_TABLES = [*(name for name in SHORT if name not in ("seeds", "attribution")), "paired-breakdown", "leaderboard"]
# Each pair has a long breakdown, and more of them would bury the verdicts. The HTML page has all.
_MOST_BREAKDOWNS = 2


@dataclass(frozen=True)
class Findings:
    """The outcome of `experiment`. As text, it is the report that the command prints.

    Attributes
    ----------
    folder : Path
        Holds the plan, the runs and the results.
    verdicts : list of dict
        As in `--format json`: `variant`, `suite`, `change`, `low`, `high` and `detectable`.
    comparisons : dict
        By variant and suite, all that `paired_comparison` would return.
    results : DataFrame
        Every score, as `load_results` gives them.
    left_out : dict
        Each variant that has no verdict because it diverged, failed or ran out of time, with the reason.
    """

    folder: Path
    _experiment: Experiment = field(repr=False)

    @property
    def left_out(self) -> dict[str, str]:
        return self._experiment.left_out

    @cached_property
    def results(self) -> pd.DataFrame:
        return load_results(self.folder / RESULTS)

    @cached_property
    def study(self) -> Study | None:
        """None where fewer than two variants have a model."""
        experiment = self._experiment
        if len(experiment.judged) < 2:
            return None
        return Study(experiment.judged_rows(self.results), experiment.judged, experiment.metric == "log-loss")

    @property
    def comparisons(self) -> dict[tuple[str, str], PairedComparison]:
        return {(each.variant, each.suite): each.result for each in self.study.contests} if self.study else {}

    @property
    def verdicts(self) -> list[dict[str, Any]]:
        return json.loads(to_json(self.document(["paired"])))["verdicts"]

    @property
    def has_faults(self) -> bool:
        return bool(self.left_out) or any(any(each.failed_splits) for each in self.comparisons.values())

    def document(self, tables: Sequence[str] = (), full: bool = False) -> Document:
        report = Document([], {}, [])
        if study := self.study:
            usual = [name for name in _TABLES if name != "paired-breakdown" or len(study.deciding) <= _MOST_BREAKDOWNS]
            names = tables or [name for name in usual if not full and any(TABLES[name].build(study))]
            report = build_report(study, names, full)
        unjudged = [
            (name, suite) for name in self.left_out for suite in self._experiment.suites if suite != PROBES_SUITE
        ]
        return replace(report, caveats=self._experiment.notes, unjudged=unjudged)

    def __str__(self) -> str:
        return to_text(self.document())
