"""Which rules of a skill its cases guard, found by taking rules out."""
