"""From a name on the command line to an estimator, and to the digest that its results are kept under."""
