"""`make_model` gives one answer, whatever holds the table."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn

from gistbench import make_model
from gistbench.tables.cleaning import ColumnCleaner


@pytest.fixture(params=[("own.py:linear", "classification", "churn"), ("lightgbm", "regression", "age")])
def case(request, customers):
    """A maker of the model, its table and target, and a function that gives its numbers."""
    name, task, target = request.param
    answer = "predict" if task == "regression" else "predict_proba"
    X, y = customers.drop(columns=target), customers[target]
    return lambda: make_model(name, task=task), X, y, lambda model, rows: getattr(model, answer)(rows)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_columns_are_matched_by_name(case, convert):
    make, X, y, answers = case
    expected, model = answers(make().fit(X, y), X), make().fit(convert(X), pl.from_pandas(y))
    for rows in (convert(X.iloc[:, ::-1]), X.iloc[:, ::-1]):
        np.testing.assert_allclose(answers(model, rows), expected)


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_set_output_changes_no_answer(case, container):
    make, X, y, answers = case
    expected = answers(make().fit(X, y), X)
    np.testing.assert_allclose(answers(make().set_output(transform=container).fit(X, y), X), expected, atol=1e-9)
    with sklearn.config_context(transform_output=container):
        np.testing.assert_allclose(answers(make().fit(X, y), X), expected, atol=1e-9)


def test_decimals_and_durations_are_numbers():
    table = pa.table({"price": [Decimal("1.5"), Decimal("2"), None], "wait": pd.to_timedelta([1, 2, 4], "min")})
    np.testing.assert_array_equal(ColumnCleaner().fit_transform(table), [[1.5, 60], [2, 120], [np.nan, 240]])


def test_what_was_fitted_without_names_goes_by_position():
    X = np.arange(8.0).reshape(4, 2)
    np.testing.assert_array_equal(ColumnCleaner().fit(X).transform(pl.DataFrame(X, ["b", "a"])), X)
