"""Proofs that no input within a threat changes an answer. They are lower bounds on robustness."""
