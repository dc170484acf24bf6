"""Suites of real tables, the methods that run on them, and the store of their results."""
