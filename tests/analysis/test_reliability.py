import io

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.calibration import calibration_curve

from analysis.report.contents import build_report
from analysis.report.study import Study
from gistbench import load_predictions


def test_the_curve_is_scikit_learn_s_and_the_page_draws_it(cli, tmp_path):
    where = ("--results", tmp_path / "results")
    assert cli("run", "starter", "--datasets=yeast", "--splits=1", "--model=random-forest", *where)[0] == 0
    ours = pd.read_csv(io.StringIO(cli("report", *where, "--table=reliability", "--format=csv")[1]))
    rows = load_predictions(tmp_path / "results")
    # Its bins hold their upper edges, and ours their lower ones.
    confidence = np.minimum(rows.filter(like="probability_").max(axis=1).astype(float) + 1e-7, 1)
    theirs = np.transpose(calibration_curve(rows["true"] == rows["prediction"], confidence, n_bins=10))
    assert len(ours) >= 3
    assert all(
        np.isclose(theirs, point, atol=1e-5).all(axis=1).any() for point in ours[["observed", "stated"]].to_numpy()
    )
    assert 'alt="Reliability in classification on starter"' in cli("report", *where, "--format=html")[1]


def test_quantiles_that_are_too_narrow_leave_the_diagonal(frame):
    widths, levels = {"right": 1, "narrow": 0.5, "point": None}, [0.1, 0.5, 0.9]
    results = frame({name: {"x": [1.0]} for name in widths}, problem_type="regression", suite="own")

    def predictions(rows):
        for width in map(widths.get, rows["method"]):
            quantiles = {f"quantile_{level}": width * norm.ppf(level) for level in levels if width}
            yield pd.DataFrame({"dataset": "x", "true": norm.ppf((np.arange(1000) + 0.5) / 1000), **quantiles})

    (table,) = build_report(Study(results, predictions=predictions), ["reliability"]).every_table
    assert table.data.groupby("method")["observed"].agg(list).to_dict() == {
        "right": pytest.approx(levels, abs=0.001),
        "narrow": pytest.approx(norm.cdf(0.5 * norm.ppf(levels)), abs=0.001),
    }


def test_results_without_predictions_say_so(report, trio):
    status, _, err = report(trio, "--table", "reliability")
    assert (status, "stored predictions" in err) == (2, True)
