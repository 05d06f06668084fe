"""Figures of attacks and studies on signs."""
