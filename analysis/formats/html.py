"""A report as one page that needs no other file, no script and no network."""

from base64 import b64encode
from pathlib import Path

import jinja2

from analysis.effect import ERROR_FLOOR
from analysis.figures import draw_figures
from analysis.formats.text import verdict_heading
from analysis.plots import Plot
from analysis.report import Report

# Heading -> its tables. Those marked True start folded in a full report.
_SECTIONS = {
    "Comparison": {"paired": False, "seeds": False, "attribution": False, "beta": True, "shared-wins": True},
    "Leaderboard": {"leaderboard": False, "win-rates": True},
    "By dataset": {"differences": True, "datasets": True},
    "By kind of dataset": {"paired-breakdown": False, "breakdown": True},
    "Calibration and time": {"costs": False},
    "Gaps": {"left-out": False, "failures": False},
    "Provenance": {"provenance": False},
    "Splits": {"splits": False},
}


def to_html(report: Report) -> str:
    plots = draw_figures(report.study, set(report.tables))
    sections = {
        heading: [
            {
                "tables": report.tables[name],
                "plots": [plot for plot in plots if plot.table == name],
                "folded": folded and report.is_full,
            }
            for name, folded in members.items()
            if report.tables.get(name)
        ]
        for heading, members in _SECTIONS.items()
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("report.html").render(
        report=report,
        suites=", ".join(report.study.suites),
        sections={heading: parts for heading, parts in sections.items() if parts},
        verdict_heading=verdict_heading,
        image=_image,
        error_floor=ERROR_FLOOR,
    )


def _image(plot: Plot) -> str:
    return "data:image/svg+xml;base64," + b64encode(plot.render("svg")).decode()
