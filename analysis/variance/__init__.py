"""How much conditional targets lower the variance of batch gradients, at fixed weights (D.4 and D.5)."""
