"""Recipes for point clouds, and the function that runs one."""
