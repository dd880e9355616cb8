"""Paired comparison of two skills, and its statistics."""
