"""The stated limits, each well above real use. docs/settings.md lists them."""

MB = 1_000_000

FILE_BYTES = 32 * MB
LINE_BYTES = 2 * MB
SETTINGS_BYTES = 64_000
NESTING = 50
REPLY_BYTES = 4 * MB
WORKSPACE_BYTES = 100 * MB
WORKSPACE_FILES = 5_000
AGENT_OUTPUT_BYTES = 64 * MB
