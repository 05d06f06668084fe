"""Recipes for traffic signs, and the function that runs one."""
