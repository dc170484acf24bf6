"""A report as one page that needs no other file, no script and no network."""

from base64 import b64encode
from pathlib import Path

import jinja2

from analysis.report.contents import TABLES, Report
from analysis.report.figures import draw_figures
from analysis.report.formats import verdict_heading
from analysis.report.look import Plot
from analysis.report.pair_tables import FLOOR_TEXT


def to_html(report: Report) -> str:
    plots = draw_figures(report.study, set(report.tables))
    sections: dict[str, list[dict[str, object]]] = {}
    for name, item in TABLES.items():
        if tables := report.tables.get(name):
            beside = [plot for plot in plots if plot.table == name]
            part = {"tables": tables, "plots": beside, "folded": item.folded and report.is_full}
            sections.setdefault(item.section, []).append(part)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("page.html").render(
        report=report,
        suites=", ".join(report.study.suites),
        sections=sections,
        verdict_heading=verdict_heading,
        image=_image,
        error_floor=FLOOR_TEXT,
    )


def _image(plot: Plot) -> str:
    return "data:image/svg+xml;base64," + b64encode(plot.render("svg")).decode()
