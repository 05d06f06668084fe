"""The three networks of the CapsAttacks paper."""
