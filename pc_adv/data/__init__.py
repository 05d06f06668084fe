"""Labelled examples of any kind, and the files and folders that hold them."""
