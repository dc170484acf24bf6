"""The probes as small panels of error against dose."""

from collections.abc import Iterator, Sequence
from itertools import cycle, product

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.report.look import COLOURS, Plot, shortened
from analysis.report.probe_tables import UNIT, errors_by_dose
from analysis.report.study import Study
from gistbench._probes import PROBES

# Two narrow figures stand side by side on a wide page, and can still be read on a phone.
_WIDTH, _ROW, _ACROSS = 4.6, 1.65, 2
_LINES = ("-", "--", ":")


def panels(study: Study) -> Iterator[Plot]:
    if (data := errors_by_dose(study)).empty:
        return
    looks = dict(zip(sorted(set(data["method"])), cycle(product(_LINES, COLOURS)), strict=False))
    caption = "Bands are 95% intervals, over tables and seeds, of the change from no dose."
    for subject in dict.fromkeys(probe.subject for probe in PROBES.values()):
        if probes := [name for name in data["probe"].unique() if PROBES[name].subject == subject]:
            yield Plot("doses", f"Probes of {subject}", caption, _figure(data, probes, looks))


def _figure(data: pd.DataFrame, probes: Sequence[str], looks: dict[str, tuple[str, str]]) -> Figure:
    n_rows = -(-len(probes) // _ACROSS)
    figure, lines = Figure(figsize=(_WIDTH, _ROW * n_rows + 0.2 + 0.1 * len(looks))), {}
    for place, probe in enumerate(probes, 1):
        axes, steps = figure.add_subplot(n_rows, _ACROSS, place), range(len(PROBES[probe].doses))
        for method, own in data[data["probe"] == probe].groupby("method"):
            line, colour = looks[str(method)]
            low, high = (100 * (own["error"].iloc[0] + own[end]) for end in ("loss_low", "loss_high"))
            axes.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0)
            (lines[str(method)],) = axes.plot(steps, 100 * own["error"], f"o{line}", color=colour, markersize=3)
        axes.set_title(probe.capitalize(), loc="left", fontsize=9, fontweight="bold", pad=4)
        axes.set_xticks(steps, [f"{dose:,}" for dose in PROBES[probe].doses])
        axes.set_xlabel(PROBES[probe].unit)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    figure.set_layout_engine("constrained", h_pad=0.08)
    figure.supylabel(UNIT, fontsize=9)
    names = [shortened(name, 28) for name in lines]
    figure.legend(list(lines.values()), names, loc="outside upper center", ncols=2, frameon=False)
    return figure
