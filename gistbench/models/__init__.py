"""The networks, their checkpoints and the shipped weights.

Shapes: B tables, N context rows, Q query rows, T = N + Q rows (context first), H features, E the model's width.
"""
