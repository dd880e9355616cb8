"""All that knows pytest: collectors, items, fixtures and the run's hooks."""
