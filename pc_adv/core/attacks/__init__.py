"""Attacks that serve clouds and images alike."""
