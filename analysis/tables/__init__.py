"""The tables of a report, each built from a `Study`."""
