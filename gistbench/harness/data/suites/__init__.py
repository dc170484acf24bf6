"""The benchmarks: one file and one entry in `catalogue.SUITES` each."""
