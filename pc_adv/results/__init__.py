"""Stored records: their formats, folders, resumption and upgrade, and figures in words and pictures."""
