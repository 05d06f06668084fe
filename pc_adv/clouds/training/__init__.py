"""Recipes for clouds, and training a classifier, an upsampler or a defended model."""
