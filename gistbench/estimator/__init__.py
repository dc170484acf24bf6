"""The estimators: from any table to numbers, from numbers to ensemble members, from members to predictions."""

# Benchmark results are keyed on this. Raise it with any change that moves the predictions of a fresh fit.
PREDICTION_VERSION = 3
