"""Reading what the user typed to their agents. Nothing here writes."""
