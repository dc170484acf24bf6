"""Suites of real tables, their splits and scoring rules, and the dataset store."""
