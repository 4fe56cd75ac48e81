"""A stored session: its events, its tree of messages, and what a branch of that tree shows."""
