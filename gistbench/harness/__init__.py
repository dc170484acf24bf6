"""Suites of real tables, the methods that run on them, and the store of their results."""

import sys

from gistbench.harness._moved import MovedModules

sys.meta_path.append(MovedModules())
