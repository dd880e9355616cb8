"""Coding agents, run headless: one module for each program, and one for its event stream."""
