"""Augmentation, episodes, losses and update steps, as pure functions."""
