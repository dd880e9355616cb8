"""Skills, cases, settings and splits, as read from a project's files."""
