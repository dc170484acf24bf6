"""Tidy frames of results in; statistics, tables and figures out."""
