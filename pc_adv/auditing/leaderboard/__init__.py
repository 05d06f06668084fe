"""Models that were measured alike, so that they can be ranked."""
