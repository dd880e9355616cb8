"""Test, gate and train agent skills like code."""
