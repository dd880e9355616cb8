target: claude-code
