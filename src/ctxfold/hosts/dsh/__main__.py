"""The process that the shim starts. It answers one JSON line with another until its input ends."""

import json
import signal
import sys

from ctxfold.hosts.dsh.server import Server

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the host, which then closes our input
replies, sys.stdout = sys.stdout, sys.stderr  # a stray print must not pass for a reply
server = Server()
for line in sys.stdin.buffer:
    # ASCII escapes carry lone surrogates and U+2028 across unharmed.
    replies.write(json.dumps(server.answer(line)) + "\n")
    replies.flush()
