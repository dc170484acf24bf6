"""Looking at an arm from outside: what its tasks are like, and whether their targets are exact."""
