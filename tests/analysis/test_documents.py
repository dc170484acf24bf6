"""Markdown, LaTeX, HTML and figures, read back by the programs that people open them with."""

import json
import math
import os
import re
import shutil
import subprocess
from itertools import combinations

import numpy as np
import pytest
from matplotlib.image import imread

from analysis.report.contents import build_report
from analysis.report.figures import draw_figures, indistinguishable, rank_gap_needed
from analysis.report.formats import to_markdown
from analysis.report.html import to_html
from analysis.report.latex import to_latex
from analysis.report.study import Study
from analysis.wording import number

NAMES = ["<b>", "a_b&c", "=1+1", r"$\frac{$ 100% #1", "[x|y] *z* ~^", "é-β--</td>"]


@pytest.fixture(scope="module")
def awkward(simulate):
    methods = {name: {"shift": 0.05 * place} for place, name in enumerate(NAMES)}
    methods["<b>"] |= {"arm": "hard", "provenance": '{"source": "<i>mine.py</i>"}'}
    methods["a_b&c"] |= {"arm": "gist"}
    results = simulate(methods, n_datasets=6, n_folds=2, suite="<u>_suite")
    results["dataset"] = results["dataset"].replace({"table-00": "<b>$x^$_1"})
    results.loc[results.index[-1], ["metric_error", "status", "failure"]] = np.nan, "failed", "<b>Error:\n日本 {"
    return build_report(Study(results), full=True)


def needs(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def test_names_stay_text_in_markdown(awkward):
    parser = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
    runs = [token.children for token in parser.parse(to_markdown(awkward)) if token.type == "inline"]
    assert {part.type for run in runs for part in run} == {"text", "strong_open", "strong_close"}
    assert set(NAMES) <= {"".join(part.content for part in run) for run in runs}


def typeset(document, tmp_path):
    (tmp_path / "tables.tex").write_text(to_latex(document), encoding="utf-8")
    preamble = r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{5.5in}"
    (tmp_path / "report.tex").write_text(preamble + r"\begin{document}\input{tables}\end{document}")
    command = [needs("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=False)
    assert compiled.returncode == 0, compiled.stdout[-2000:]
    assert "Overfull" not in compiled.stdout
    return subprocess.check_output([needs("pdftotext"), "report.pdf", "-"], cwd=tmp_path, encoding="utf-8")


def test_a_long_provenance_goes_on_over_pages(simulate, tmp_path):
    facts = {f"setting{number}": number if number else "0f" * 64 for number in range(400)}
    results = simulate({"a": {"provenance": json.dumps(facts)}, "b": {}}, n_datasets=2, n_folds=1)
    printed = typeset(build_report(Study(results), ["provenance"]), tmp_path)
    assert re.findall(r"setting\d+", printed) == list(facts)


def test_latex_compiles_and_names_stay_text(awkward, tmp_path):
    printed = typeset(awkward, tmp_path)
    assert all(name in printed for name in ["<b>", "b&c", "=1+1", r"$\frac{$ 100% #1", "[x|y] *z*", "--</td>"])


def test_a_tex_file_holds_bare_tables_with_absolute_scores(report, trio, tmp_path):
    flags = ("--compare", "Hard=hard", "GIST=gist", "--table", "paired", "--output", tmp_path / "paired.tex")
    status, out, err = report(trio.assign(datasets_official=38), *flags)
    assert (status, out.split(":")[0], "Partial" in err) == (0, "Verdict on tabarena", True)
    tex = (tmp_path / "paired.tex").read_text()
    assert not re.search(r"documentclass|usepackage|longtable|gistbench|--|Verdict", tex)
    for name, method in {"Hard": "hard-t", "GIST": "gist-t"}.items():
        auc = 1 - trio.query(f"method == '{method}' and problem_type == 'binary'")["metric_error"].mean()
        assert re.search(rf"^{name} & (\\textbf{{)?{auc:.4f}", tex, re.MULTILINE)


@pytest.fixture
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = needs("chromium")
    for flag in (
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(needs("chromedriver"))) as driver:
        yield driver


def test_the_page_stands_alone_and_fits_wide_and_narrow_screens(awkward, browser, tmp_path):
    page = tmp_path / "report.html"
    page.write_text(to_html(awkward), encoding="utf-8")
    browser.get(page.as_uri())

    def each(selector, expression):
        return browser.execute_script(f"return [...document.querySelectorAll('{selector}')].map(e => {expression})")

    assert each("b, i, u, script", "e.outerHTML") == []
    assert all(each("[src], [href]", "/^(data:|#)/.test(e.getAttribute('src') ?? e.getAttribute('href'))"))
    assert each("img", "e.naturalWidth > 0") == [True] * 3
    assert each("h1 + .verdict p", "e.textContent")[0].startswith("One training seed cannot tell whether a_b&c is")
    assert len(each("table", "1")) == len(awkward.every_table)
    cells = each("td", "e.textContent")
    assert set(NAMES) <= set(cells)
    assert any("source: <i>mine.py</i>" in cell for cell in cells)

    for summary in browser.find_elements("tag name", "summary")[:2]:
        summary.click()
    assert each("details", "e.open").count(True) == 2
    each("details", "e.open = true")
    for width in (1280, 360):
        metrics = {"width": width, "height": 740, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        assert each("html", "e.scrollWidth")[0] <= width
        assert each(".verdict", "e.getBoundingClientRect().bottom + scrollY")[0] < 740
        edges = each("th.decides", "e.getBoundingClientRect().right")
        assert len(edges) >= 4
        assert max(edges) <= width


def test_figures_are_saved_as_pdf_and_png(report, trio, tmp_path):
    assert report(trio, "--figures", tmp_path / "figures")[0] == 0
    assert [path.read_bytes()[:4] for path in (tmp_path / "figures").glob("*.pdf")] == [b"%PDF"] * 3
    assert [imread(path).std() > 0.05 for path in (tmp_path / "figures").glob("*.png")] == [True] * 3


def test_the_bars_are_each_dataset_s_change_in_error(frame):
    study = Study(frame({"a": {"x": [0.2], "y": [0.2]}, "b": {"x": [0.3], "y": [0.1]}}), ("a", "b"))
    (axes,) = draw_figures(study, {"differences"})[0].figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()][-2:] == ["y", "x"]
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([-50, 50])


def test_the_bars_of_a_long_suite_fit_a_page(simulate):
    study = Study(simulate({"a": {}, "b": {}}, n_datasets=118, n_folds=1), ("a", "b"))
    figure = draw_figures(study, {"differences"})[0].figure
    (axes,) = figure.axes
    assert figure.get_figheight() < 9
    assert len(axes.patches) == 118
    assert max(bar.get_y() + bar.get_height() for bar in axes.patches) < axes.get_ylim()[0]


def test_methods_of_equal_error_and_time_have_numbers_apart_and_a_scale_to_read(simulate):
    twins = {f"m{n}": {"shift": n // 4 / 10, "time_train_s": 4.0 + n // 4} for n in range(12)}
    figure = draw_figures(Study(simulate(twins, noise=0)), {"costs"})[0].figure
    figure.draw_without_rendering()
    (axes,) = figure.axes
    discs = [text.get_bbox_patch().get_window_extent() for text in axes.texts]
    assert len(discs) == 12
    assert not any(a.overlaps(b) for a, b in combinations(discs, 2))
    assert sorted(text.xy[0] for text in axes.texts) == pytest.approx(np.repeat([4.1, 5.1, 6.1], 4))
    least, most = axes.get_xlim()
    assert sum(least < tick < most for tick in axes.get_xticks()) >= 3


def test_of_equally_good_methods_the_quickest_are_blue(simulate):
    methods = {name: {"time_train_s": seconds} for name, seconds in (("a", 2.0), ("b", 1.0), ("c", 1.0))}
    (axes,) = draw_figures(Study(simulate(methods, noise=0)), {"costs"})[0].figure.axes
    assert list(axes.lines[0].get_xdata()) == [1.1, 1.1]


def test_the_critical_difference_matches_demsar_s_example():
    # Section 3.2.2 of Demsar (2006): four classifiers on 14 datasets.
    assert rank_gap_needed(4, 14) == pytest.approx(1.25, abs=0.005)
    assert indistinguishable(np.array([1.0, 1.5, 1.9, 2.6, 5.0]), 1.0) == [(0, 2), (2, 3)]


def test_a_tie_rounds_alike_whatever_the_order_of_summation():
    assert {number(math.nextafter(8.125, towards), ".2f") for towards in (0, 8.125, 9)} == {"8.12"}
