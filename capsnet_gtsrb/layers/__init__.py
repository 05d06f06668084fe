"""Capsule layers, and the preprocessing of the convolutional networks."""
