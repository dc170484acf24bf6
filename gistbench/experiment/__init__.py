"""Train matched variants over several seeds within a budget of time, score them, and judge each against the first.

`gistbench.experiment` as an attribute is the function of that name, so import these modules with `from`.
"""

from gistbench._imports import import_own

for _package in ("prior", "training", "analysis"):
    import_own(_package)
