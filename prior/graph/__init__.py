"""GraphSCM, the generator of TabICLv2 (Qu et al., 2026): random functions along a random causal graph."""
