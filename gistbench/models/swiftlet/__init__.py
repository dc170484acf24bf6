"""Swiftlet, our own network: layers that already solve, steered and mixed by learned weights.

Every row carries logits and a hidden vector for each class. A block hands the context's residuals to a solver, which
smooths them over the rows, and moves the logits by what it returns. A context row's own label is left out of its
result, so the context shows the block how well the solver will do on queries.

More shapes: C classes, D columns' width, V the values that a solver smooths, and S its outputs for each of them.
"""
