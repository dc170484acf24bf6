"""Paired pretraining: the arms of a run share initial weights, table seeds, shapes and schedule."""
