"""The model under attack: one front, and an adapter for each framework."""
