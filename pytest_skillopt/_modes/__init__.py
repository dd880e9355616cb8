"""The jobs on a suite, such as test, gate and train, each ending in a report."""
