"""From a tidy frame of results to effects, intervals and rankings."""
