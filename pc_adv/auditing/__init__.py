"""Suites of attacks, checks on their result, and the report."""
