"""The MLP and tree generators of TabICL v1 (Qu et al., 2025), whose target is a noisy number cut into classes."""
