"""The attacks that only suit clouds."""
