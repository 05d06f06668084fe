"""Objectives, recipes, the training loop, and the card of a finished run."""
