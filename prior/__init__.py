"""Synthetic tasks and their targets.

A generator makes a `Draft`, an arm decides its targets, and `acceptance` keeps or rejects the table. Inside the
generators, values are float32 arrays of shape (dimensions, rows), so that loops over rows are contiguous.
"""
