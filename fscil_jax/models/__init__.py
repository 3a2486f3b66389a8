"""Flax Linen modules: encoders and the analogical generator."""
