"""The four jobs on a suite (test, probe, gate, train), each ending in a report."""
