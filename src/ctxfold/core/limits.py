"""The largest inputs that are accepted. `docs/limits.md` lists them."""

MESSAGE_BYTES = 64_000_000
NESTING = 200
TOOL_ARGUMENT_CHARS = 8_000_000
SUMMARY_CHARS = 200_000
TOPIC_CHARS = 200
QUERY_CHARS = 2_000
NOTE_FILE_BYTES = 1_000_000
NOTE_FILES = 1_000
NAME_CHARS = 512
"""For session names, note paths and refs."""
