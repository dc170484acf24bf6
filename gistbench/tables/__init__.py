"""The one place that decides what a cell means.

A file becomes a frame in `table`: `cells` or `sheets` cut it up, `rows` and `subtotals` pick the data, and `spellings`
types it, with `amounts` and `words`. A frame becomes numbers in `columns`, for `GistClassifier`, or in `cleaning`, by
TabArena's protocol. All take their gaps, numbers and dates from `notation`.
"""
