"""The one place that decides what a cell means.

A file becomes a frame in `table`, by way of `cells`, `rows` and `spellings`. A frame becomes numbers in `columns`, for
`GistClassifier`, or in `cleaning`, by TabArena's protocol. All take their gaps, numbers and dates from `notation`.
"""
