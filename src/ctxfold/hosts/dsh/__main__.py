"""The process that the shim starts where its entry names a Python."""

from ctxfold.hosts.dsh.server import serve

serve()
