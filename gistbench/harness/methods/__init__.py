"""From a name on the command line to an estimator, and to the digest that its results are kept under."""

from gistbench.harness.methods.names import make_model

__all__ = ["make_model"]
