"""Models with latent values: finding their groups, and adjusting their global parameters."""
