"""Conventional methods, one file a library. Each takes the frames that `ColumnCleaner` makes."""
