"""Sleep: turn a user's transcripts into cases, train on them, and stage a proposal."""
