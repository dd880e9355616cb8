"""Errors, limits, files and redaction: what every other package needs."""
