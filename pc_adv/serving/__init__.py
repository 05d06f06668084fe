"""Exports for TF Serving, and the check of each."""
