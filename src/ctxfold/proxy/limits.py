"""The proxy's limits. `docs/limits.md` lists them."""

BODY_BYTES = 100_000_000
"""For a request's body, as it arrives and after decompression."""
HEADER_BYTES = 65_536
ERROR_BYTES = 1_000_000
"""A longer error reply is relayed without being read."""
WORKER_SECONDS = 20.0
"""How long a request waits for the worker, plus a second for each megabyte."""
OPEN_CONVERSATIONS = 128
"""The others are read from the store again."""
KEPT_DAYS = 30
"""A conversation is deleted this long after its last request."""
