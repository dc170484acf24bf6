"""`GistClassifier`: from any table to numbers, from numbers to ensemble members, from members to probabilities."""

# Benchmark results are keyed on this. Raise it with any change that moves the probabilities of a fresh fit.
PREDICTION_VERSION = 2
