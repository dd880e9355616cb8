"""Run cases under a skill: the runner, the store and the budget."""
